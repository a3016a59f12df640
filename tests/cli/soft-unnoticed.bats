#!/usr/bin/env bats
# Recording never turns a passing test red.
load soft

@test "input, output and status are the program's own" {
	run -7 --separate-stderr record -- sh -c 'read -r line; echo "out $line"; echo err >&2; exit 7' <<<in
	assert_output 'out in'
	# shellcheck disable=SC2154 # set by run
	assert_equal "$(grep -v '^ptctl: ' <<<"$stderr" | head -n 1)" err
}

@test "so are the arguments, environment, name and descriptors, after an exec too" {
	# shellcheck disable=SC2016 # for the inner shell
	printf '%s\n' '#!/bin/sh  -e ' 'echo "$0" "$@"; read -r name </proc/self/comm; echo "$name"; ulimit -Sn' \
		'for fd in 3 4 5 6 7 8 9; do [ ! -e /proc/self/fd/$fd ] || echo open $fd; done; exec env' >'a script'
	chmod +x 'a script'
	local command=(bash -c 'exec -a renamed bash -c "echo \$0; exec \"./a script\" \"x y\""')
	local variables=(env -i "PATH=$PATH" LD_PRELOAD= TMPDIR=/nowhere PTSOFT_PARAMETERS=)
	ulimit -Sn 500
	"${variables[@]}" "${command[@]}" >native 3>&- 4>&-
	PTD_SOCKET=$PTD_SOCKET record -- "${variables[@]}" "${command[@]}" >recorded 3>&- 4>&-
	diff native recorded
}

@test "a program that closes every descriptor and clears the environment is still followed" {
	record -- "$CASES" bare_exec "$CASES" exec_self mark_a
	assert_exact
	assert_equal "$(calls_of mark_a)" 2
}

@test "posix_spawn of a missing file fails" {
	run -0 --separate-stderr record -- "$CASES" spawn_missing
	assert_output 'No such file or directory'
}

@test "a file with no #! line goes to the shell, and one with a missing interpreter fails as it would" {
	echo 'exit 5' >plain
	echo '#!/no/such/shell' >orphan
	chmod +x plain orphan
	run -5 record -- ./plain
	run -127 record -- ./orphan
	run -127 record -- sh -c ./orphan
}

# runs_natively STATUS REASON COMMAND...: both as the first program and as a child.
runs_natively() {
	run "-$1" record -- "${@:3}"
	assert_output --partial "$2"
	run "-$1" record -- env "${@:3}"
	assert_output --partial "$2"
	run -0 ptdecode trace.bin
	assert_output --partial "$2"
}

@test "a setuid program runs natively and is reported, and so is a script that it interprets" {
	cp /bin/sh privileged
	printf '#!%s\nexit 4\n' "$PWD/privileged" >script
	chmod u+s privileged
	chmod +x script
	runs_natively 3 setuid ./privileged -c 'exit 3'
	runs_natively 4 setuid ./script
}

@test "an ASan program beneath a program that --skip leaves alone gets no library ahead of its own" {
	run -0 record --only nothing -- env "$(program soft-cases.c -fsanitize=address)" mark_a
}

@test "a 32-bit program runs natively" {
	local old
	old=$(program soft-exit32.S -m32 -nostdlib -static)
	run "$old"
	((status == 32)) || skip "this kernel runs no 32-bit programs"
	runs_natively 32 64-bit "$old"
}

@test "so does a program that a debugger starts, whether that is recorded or not" {
	local branches stepper
	branches=$(program every-branch.S -nostdlib -static) stepper=$(program single-step.c)
	"$stepper" "$branches" >native
	record -- "$stepper" "$branches" 2>stderr | diff native -
	grep debugger stderr
	record --skip single-step -- "$stepper" "$branches" 2>stderr | diff native -
	grep debugger stderr
}

@test "the target runs on when ptd is killed, even while it waits for room" {
	start_daemon
	converse ptctl exec job --source soft --mode full --size 16k -- sh -c "$CASES steps 25 && echo next"
	kill -STOP "$DAEMON"
	echo >&"$TO"
	kill -KILL "$DAEMON"
	read -r -t 30 -u "$FROM"
	step
	step
	assert_equal "$REPLY" 'done'
	read -r -t 30 -u "$FROM"
	assert_equal "$REPLY" next
	wait "$JOB"
}

@test "a program that overwrites its ring's control page harms only its own trace" {
	for mode in full snapshot; do
		run -0 record --mode "$mode" --size 16k -- "$CASES" scribble
		assert_line 'done'
		run -0 ptdecode trace.bin --format stats
	done
}

@test "ptd outlives nonsense from a recorded process" {
	local babble
	babble=$(program soft-babble.c -I"$PTD_SOURCE" '-DPKGLIBEXECDIR=""' "$PTD_SOURCE/ptsoft/launch/connect.c")
	start_daemon
	for mode in full snapshot; do
		# shellcheck disable=SC2094 # the program is also its own input
		timeout 60 ptctl exec "$mode" --source soft --mode "$mode" --size 16k --skip soft-babble -- "$babble" <"$babble"
	done
	ptctl snapshot snapshot -o trace.bin
	ptctl stop full
}
