#!/usr/bin/env bats
# ptctl's command line, and the commands that act on a running ptd.
load daemon

@test "a wrong command line gets one line and the right status" {
	refused 2 'command is missing'
	refused 2 "'recrod'" recrod
	refused 125 'command is missing' record
	refused 125 "'--nope'" record --nope -- true
	refused 125 "'--pid'" record --pid 1 -- true
	refused 125 'needs a value' record --size
	refused 125 "'lots'" record --size lots -- true
	refused 125 'at most 1' record --source soft --size 1T -- true
	refused 125 "'sometimes'" record --on sometimes -- true
	refused 125 "'%x'" record -o %x -- true
	refused 125 'cannot name a session' record --name 'a b' -- true
	refused 125 no_such_function record --filter "filter no_such_function @ $CASES" -- true
	refused 125 'command is missing' exec name
	refused 2 'target is missing' start name
	refused 2 "session's name" stop
	refused 2 'too many' stop one two
	refused 2 'needs a trigger' snapshot on
	refused 2 'give a target' snapshot on crash --size 1M
	refused 1 'no process' start name --pid 2147483647
	assert_equal "$(ls -A)" ''
}

@test "a command that cannot run, or a start that fails, leaves the old trace alone" {
	echo old >trace.bin
	refused 127 'No such file' record -- ./missing
	refused 127 'No such file' record -- missing-from-path
	refused 126 'Permission denied' record -- ./trace.bin
	refused 125 'cannot write' record -o missing/trace.bin -- touch ran
	refused 125 'trace the kernel' record --source soft -e intel_pt//k -- touch ran
	refused 125 'or sample it with --source sample' record -e cpu-clock -- touch ran
	assert_equal "$(ls -A) $(<trace.bin)" 'trace.bin old'
}

@test "options are read as people type them, and the command needs no --" {
	run -0 ptctl record --source=SOFT --size ' 64 KiB' --mode Snapshot --on EXIT -qo 'a 100%%.bin' "$CASES" mark_a -o
	assert_output ''
	assert_equal "$(calls_of mark_a 'a 100%.bin')" 1
}

@test "record says in one line that it falls back to soft, and can write to a pipe" {
	[[ ! -e /sys/bus/event_source/devices/intel_pt ]] || skip "this machine has Intel PT"
	ptctl record -o - -- "$CASES" mark_a 2>stderr | cat >piped
	assert_equal "$(grep -c soft stderr) $(wc -l <stderr)" '1 1'
	assert_equal "$(calls_of mark_a piped)" 1
}

@test "record -q says nothing of a command that passes, whichever source it falls back to" {
	run -0 ptctl record -q -- "$CASES" mark_a
	assert_output ''
	assert_equal "$(calls_of mark_a trace.bin)" 1
}

@test "record names the processes that outlive the command, or waits for them" {
	mkfifo gate
	run -0 record -- sh -c "{ read -r _ <gate; } >/dev/null 2>&1 3>&- &"
	echo >gate
	assert_output --regexp 'still running.*sh \([0-9]+\)'
	record --wait-all --only soft-cases -- sh -c "{ while kill -0 \$\$; do :; done 2>/dev/null; $CASES mark_a; } &"
	assert_equal "$(calls_of mark_a)" 1
}

@test "with ptd down, exec still runs the command and the others say what to do" {
	run -7 ptctl exec job -- sh -c 'exit 7'
	assert_output --partial untraced
	refused 1 'systemctl start ptd' status
	refused 1 'cannot read nope.bin: No such file' show nope.bin
	mkdir folder
	run -1 ptctl show folder
	assert_output --regexp '^ptdecode: '
}

@test "with no session, each command says what to type" {
	run_daemon
	for command in snapshot 'stop job' 'pause job' 'stream job' 'status job'; do
		# shellcheck disable=SC2086 # two words
		refused 1 'ptctl ' $command
	done
	refused 1 'ptctl snapshot on crash --unit' snapshot on crash
	run -0 ptctl status --json
	assert_equal "$(jq -c . <<<"$output")" '{"version":1,"sessions":[]}'
}

@test "exec refuses to slow a service unasked" {
	[[ ! -e /sys/bus/event_source/devices/intel_pt ]] || skip "this machine has Intel PT"
	run_daemon
	refused 125 soft exec job -- touch ran
	[[ ! -e ran ]]
}

@test "a session's life: status, a new trigger, snapshots, traces, show and stop" {
	run_daemon
	converse ptctl record --name job --source soft --mode snapshot --on crash -- "$CASES" steps 5
	run -0 ptctl status
	assert_line 'job: tracing'
	ptctl snapshot on call:mark_b
	assert_equal "$(ptctl status job --json | jq -c '.sessions[0].on')" '["crash","call:mark_b"]'
	step
	local path
	path=$(ptctl snapshot)
	assert_equal "$(ptctl traces --json | jq -r '.traces[-1].path')" "$path"
	run -0 ptctl traces
	assert_output --partial "$path"
	assert_equal "$(ptctl show job --json -- --format stats | jq .instructions)" "$(stat_of .instructions "$path")"
	assert_equal "$(ptctl snapshot job -o now.bin.zst)" now.bin.zst
	zstd -qt now.bin.zst
	step
	step
	wait "$JOB"
	assert_equal "$(calls_of mark_a) $(calls_of fib)" '1 0'
}

@test "pause leaves a gap, and a filter can be set and removed on a live session" {
	run_daemon
	converse ptctl exec job --source soft --mode full -- "$CASES" steps 5
	ptctl pause job
	assert_equal "$(sessions .state)" paused
	step
	ptctl resume job
	ptctl filter job "filter mark_b @ $CASES"
	assert_equal "$(sessions '"\(.state): \(.filter)"')" "tracing: filter mark_b @ $CASES"
	step
	refused 1 no_such_function filter job "filter no_such_function @ $CASES"
	ptctl filter job ''
	step
	wait "$JOB"
	refused 1 'ptctl stop job' snapshot job
	local path
	path=$(ptctl stop job)
	assert_equal "$(calls_of mark_a "$path") $(calls_of fib "$path")" "1 $(fib_calls 5)"
	assert_equal "$(calls_of mark_b "$path")" 2
	assert_equal "$(stat_of '.gaps | length' "$path")" 1
}

@test "a refused request changes nothing" {
	run_daemon
	converse ptctl exec job --source soft -- "$CASES" steps 5
	echo old >trace.bin
	refused 1 '--mode full' stream job -o trace.bin
	refused 1 no_such_function snapshot job on exit call:no_such_function
	refused 1 "already traced by session 'job'" start other --pid "$TARGET" -o trace.bin
	refused 1 "session 'job' already" snapshot job on exit --pid $$
	refused 1 'first process' start other --cpu 0 --on exit
	assert_equal "$(<trace.bin) $(sessions '"\(.name) \(.on)"')" 'old job ["crash"]'

	run -0 ptctl snapshot on exit --pid "$TARGET"
	assert_output --partial 'session job will'
	run -0 ptctl exec job --source soft --size 1M --on exit -- true
	assert_output "ptctl: session 'job' keeps its own settings, so --size is ignored"
	empty_session second
	refused 1 'name one' snapshot
}

@test "a session's trigger for a function that the next command lacks does not keep it from running" {
	run_daemon
	refused 125 no_such_function exec job --source soft --on call:no_such_function -- true
	empty_session job
	ptctl snapshot on call:no_such_function
	run -7 ptctl exec job -- sh -c 'exit 7'
	assert_output --partial no_such_function
}

@test "a stream's reader that stalls costs a reported gap, and holds up neither the program nor ptd" {
	run_daemon
	converse ptctl exec job --source soft --mode full -o whole.bin -e intel_pt/noretcomp/u -- "$CASES" steps 29
	mkfifo pipe
	ptctl stream job >pipe 3>&- &
	started+=($!)
	exec {reader}<pipe
	dd bs=8 count=1 status=none <&"$reader" >streamed.bin
	step
	step
	step
	wait "$JOB"
	ptctl stop job
	cat <&"$reader" >>streamed.bin
	assert_equal "$(calls_of fib whole.bin)" $((3 * $(fib_calls 29)))
	assert_equal "$(stat_of '.gaps | map(.cause) | index("slow-reader") != null' streamed.bin)" true
}

@test "stream feeds ptdecode live" {
	run_daemon
	converse ptctl exec job --source soft --mode full -- "$CASES" steps 22
	local pipes
	pipes=$(find "/proc/$DAEMON/fd" -lname 'pipe:*' | wc -l)
	{ ptctl stream job | ptdecode - --format calls --function mark_b >live; } 3>&- &
	local reader=$!
	started+=("$reader")
	has_reader() { (($(find "/proc/$DAEMON/fd" -lname 'pipe:*' | wc -l) > pipes)); }
	wait_until has_reader
	step
	step
	step
	wait "$JOB"
	ptctl stop job
	wait "$reader"
	grep mark_b live
}

@test "bash completes commands, flags, values and sessions" {
	# shellcheck source=../../ptctl/completion.bash
	source "$(dirname "$(command -v ptctl)")/../share/bash-completion/completions/ptctl"
	completed() {
		COMP_WORDS=(ptctl "$@") COMP_CWORD=$#
		_ptctl ptctl "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
		echo "${COMPREPLY[*]}"
	}
	assert_equal "$(completed re)" 'record resume'
	assert_equal "$(completed record --sh)" --share-images
	assert_equal "$(completed start job --mode s)" snapshot
	run_daemon
	ptctl exec job --source soft --only nothing -- true
	assert_equal "$(completed stop '')" job
}

@test "a stream of a quiet program holds all that runs once it has started" {
	run_daemon
	converse ptctl exec job --source soft --mode full -e intel_pt/psb_period=15/u -- "$CASES" steps 5
	step
	ptctl stream job -o streamed.bin 3>&- &
	local reader=$!
	started+=("$reader")
	wait_until test -s streamed.bin
	step
	local path
	path=$(ptctl stop job)
	wait "$reader"
	assert_equal "$(calls_of fib streamed.bin)" "$(fib_calls 5)"
	assert_exact "$path"
}

@test "with the trace on standard output, the command's output goes to standard error" {
	record -o - -- echo hello 2>stderr | cat >piped
	assert_equal "$(<stderr)" hello
	assert_exact piped
	run -0 --separate-stderr ptctl exec job -o /dev/stdout -- echo hello
	assert_output ''
}
