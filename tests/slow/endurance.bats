#!/usr/bin/env bats
# ptd under repetition, sudden death and a full disk, on the soft source.
load ../cli/daemon

daemon_field() {
	awk -v key="$1:" '$1 == key { print $2 }' "/proc/$DAEMON/status"
}

# To keep the test short, only every 50th cycle records a program.
cycles() {
	local cycle only
	for ((cycle = 0; cycle < $1; cycle++)); do
		only=nothing
		((cycle % 50)) || only=true
		ptctl exec job --source soft --only "$only" -- true &&
			ptctl snapshot job -o trace.bin && ptctl stop job || return
	done >/dev/null 2>&1
}

@test "descriptors and memory stay flat over 1,000 cycles" {
	[[ -z ${PTD_SANITIZED:-} ]] || skip "ASan holds on to freed memory"
	run_daemon
	cycles 100
	local before memory
	before=$(descriptors) memory=$(daemon_field RssAnon)
	cycles 1000
	wait_until has_descriptors "$before"
	echo "# $before descriptors and $memory KiB before, $(descriptors) and $(daemon_field RssAnon) KiB after" >&3
	(($(daemon_field RssAnon) < memory + 512))
}

@test "with one quiet snapshot session ptd is small, and sleeps" {
	[[ -z ${PTD_SANITIZED:-} ]] || skip "ASan takes memory of its own"
	run_daemon
	converse ptctl exec job --source soft -- "$CASES" steps 33
	step
	ptctl snapshot job -o trace.bin
	echo "# $(($(daemon_field VmRSS) - $(daemon_field RssShmem))) KiB beside its rings" >&3
	(($(daemon_field VmRSS) - $(daemon_field RssShmem) < 16000))
	sleeps_for_two_seconds() {
		local before
		before=$(cat "/proc/$DAEMON"/task/*/status | grep ctxt_switches)
		sleep 2
		[[ $(cat "/proc/$DAEMON"/task/*/status | grep ctxt_switches) == "$before" ]]
	}
	wait_until sleeps_for_two_seconds
}

@test "50 sessions at once each save their own program" {
	run_daemon
	cycles 1 # the event loop makes a descriptor for its first timer
	local n before
	before=$(descriptors)
	mkfifo gate
	exec {gate}<>gate
	for ((n = 0; n < 50; n++)); do
		ptctl exec "job$n" --source soft --size 256k -- "$CASES" steps $((n % 10)) <gate >"said$n" 3>&- {gate}>&- &
		started+=($!)
		wait_until test -s "said$n"
	done
	assert_equal "$(sessions 'select(.state == "tracing") | 1' | wc -w)" 50
	exec {gate}>&-
	wait "${started[@]:1}"

	local clients=()
	for ((n = 0; n < 50; n++)); do
		{ ptctl snapshot "job$n" -o "$n.bin" && ptctl stop "job$n"; } >/dev/null 3>&- &
		clients+=($!)
	done
	for ((n = 0; n < 50; n++)); do
		wait "${clients[n]}"
		assert_equal "$(calls_of fib "$n.bin")" $((3 * $(fib_calls $((n % 10)))))
	done
	wait_until has_descriptors "$before"
}

@test "200 threads at once are counted exactly in both modes, within the memory that was given" {
	run_daemon
	ptctl exec last --source soft --memory 16M -- "$CASES" threads 200 10
	ptctl exec all --source soft --memory 16M --mode full -o all.bin -- "$CASES" threads 200 10
	(($(sessions 'select(.name == "last") | .ring_bytes') <= 16 << 20))
	ptctl snapshot last -o last.bin
	ptctl stop all
	for trace in last.bin all.bin; do
		assert_equal "$(calls_of fib $trace) $(stat_of '.threads | length' $trace)" "$((200 * $(fib_calls 10))) 201"
		assert_exact $trace
	done
}

@test "a target that ends while it is being attached to costs nothing" {
	# With BPF, the first session would load the program that all later ones share.
	if ((EUID)); then run_daemon; else run_daemon setpriv --bounding-set=-bpf,-sys_admin; fi
	cycles 1 # the event loop makes a descriptor for its first timer
	local n before
	before=$(descriptors)
	for ((n = 0; n < 200; n++)); do
		sleep "0.00$((n % 10))" &
		ptctl start "pid$n" --source hw,sample --pid $! 2>>refusals && ptctl stop "pid$n"
		timeout -s KILL "0.0$((n % 50 + 1))" ptctl exec job --source soft --only nothing -- true 2>/dev/null || true
		ptctl stop job 2>/dev/null || true
	done
	[[ -s refusals ]]
	assert_equal "$(sessions .name)" ''
	wait_until has_descriptors "$before"
}

@test "whenever ptd is killed, the target finishes and the file decodes up to its last flush" {
	local size
	for size in 0 1500000 2000000 3000000; do
		rm -f trace.bin
		run_daemon
		ptctl exec job --source soft --mode full --size 64k -o trace.bin -- "$CASES" threads 2 33 3>&- &
		local job=$!
		started+=("$job")
		has_grown() { [[ -e trace.bin ]] && (($(stat -c %s trace.bin) > size)); }
		wait_until has_grown
		kill -KILL "$DAEMON"
		wait "$job"
		((size)) || continue
		run -0 ptdecode trace.bin --verify --format stats
		(($(calls_of fib) > 0))
		assert_equal "$(stat_of '.gaps | map(.cause) | unique')" '["truncated"]'
	done
}

@test "whenever ptd is killed among snapshots, each file in the spool is whole" {
	configure '[daemon]' 'report-timeout = 0'
	local round path
	for round in {1..10}; do
		run_daemon
		ptctl exec job --source soft -- "$CASES" threads 2 25
		while ptctl snapshot; do :; done >>answered 2>/dev/null 3>&- &
		wait_until logged saved "$round"
		kill -KILL "$DAEMON"
		wait $!
	done
	run_daemon
	assert_equal "$(compgen -G 'spool/*.part')" ''
	xargs -d '\n' ls <answered >/dev/null
	for path in spool/*; do
		ptdecode "$path" --strict --format stats >/dev/null
	done
}

@test "a file that cannot grow is named, the command runs on, and what was written decodes" {
	limited() {
		trap '' XFSZ
		ulimit -Sf 3000
		record --size 64k --embed none -- sh -c "$CASES threads 1 34 && echo finished"
	}
	run -125 limited
	assert_line finished
	assert_output --partial 'File too large'
	(($(calls_of fib) > 0))
}

@test "a full disk is named" {
	run -125 record -o /dev/full -- "$CASES" mark_a
	assert_output --partial 'No space left'
}
