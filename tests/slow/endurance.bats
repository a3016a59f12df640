#!/usr/bin/env bats
# ptd under repetition, sudden death and a full disk, on the soft source.
load ../cli/soft

daemon_field() {
	awk -v key="$1:" '$1 == key { print $2 }' "/proc/$DAEMON/status"
}

descriptors() {
	find "/proc/$DAEMON/fd" -type l | wc -l
}

# Valgrind takes a tenth of a second to start, so only every 50th cycle has a program under it.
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
	start_daemon
	cycles 100
	local before memory
	before=$(descriptors) memory=$(daemon_field RssAnon)
	cycles 1000
	settled() { (($(descriptors) <= before)); }
	wait_until settled
	(($(daemon_field RssAnon) < memory + 512))
}

@test "with one quiet snapshot session ptd is small, and sleeps" {
	[[ -z ${PTD_SANITIZED:-} ]] || skip "ASan takes memory of its own"
	start_daemon
	converse ptctl exec job --source soft -- "$CASES" steps 20
	step
	ptctl snapshot job -o trace.bin
	(($(daemon_field VmRSS) - $(daemon_field RssShmem) < 16000))
	sleeps_for_two_seconds() {
		local before
		before=$(cat "/proc/$DAEMON"/task/*/status | grep ctxt_switches)
		sleep 2
		[[ $(cat "/proc/$DAEMON"/task/*/status | grep ctxt_switches) == "$before" ]]
	}
	wait_until sleeps_for_two_seconds
}

@test "whenever ptd is killed, the target finishes and the file decodes up to its last flush" {
	local size
	for size in 0 1500000 2000000 3000000; do
		rm -f trace.bin
		start_daemon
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
