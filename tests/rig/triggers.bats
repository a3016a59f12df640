#!/usr/bin/env bats
# The call: and slow: triggers on the hw source, which use hardware breakpoints.
# shellcheck disable=SC2154 # spawn sets pid
load rig
load daemon

setup_file() {
	personality skylake
	REQUESTS=$(program rig/requests.c -static)
	export REQUESTS
	setup_daemon
}

teardown() {
	guest reset_daemon
}

teardown_file() {
	teardown_daemon
}

# entries_in TRACE FUNCTION: unlike calls_in, counts a call whose snapshot came before its first instruction.
entries_in() {
	ptdecode "$1" --format calls | grep -c " $2\$"
}

# serve_requests TRIGGER
serve_requests() {
	attach "--on $1" "$REQUESTS"
	go
	wait_until has_said 'done'
	collect_traces 1
}

@test "slow: catches one slow call among a thousand, on a thread started after the attach" {
	guest serve_requests slow:handle_request:3s
	assert_trace_count 1
	assert_equal "$(gaps_in 1.bin)" '[]'
	assert_equal "$(calls_in 1.bin wait_for_disk)" 1
	(($(calls_in 1.bin handle_request) > 900))
}

@test "call: sees a call that a position-independent program makes as soon as it starts" {
	guest ptctl record --source hw --mode snapshot --on call:survive -o trace.bin -- \
		"$(program rig/crashes.c -static-pie)" survive
	assert_equal "$(entries_in trace.bin survive)" 1
}

# bats test_tags=full
@test "call: finds a function in a library that is mapped after the exec" {
	guest ptctl record --source hw --mode snapshot --embed none -o trace.bin \
		--on "call:siglongjmp@$(gcc -print-file-name=libc.so.6)" -- "$(program rig/crashes.c)" survive
	assert_equal "$(calls_in trace.bin recover)" 1
}

# bats test_tags=full
@test "a trigger that fires a thousand times saves no more traces than the rate limit allows" {
	guest serve_requests call:handle_request
	(($(find . -name '*.bin' | wc -l) < 20))
	(($(entries_in 1.bin handle_request) > 0))
}

# bats test_tags=full
@test "more triggers than there are breakpoints are refused, with the count" {
	run guest attach "--on slow:serve:1s --on slow:handle_request:1s --on call:wait_for_disk" "$REQUESTS"
	assert_failure
	assert_output --partial 'need 5 hardware breakpoints'
}

outlive_daemon() {
	attach "--on crash --on slow:handle_request:1min" "$REQUESTS"
	kill_daemon
	run_daemon
	go
	wait_until has_said 'done'
	ptctl status test >listed
}

# bats test_tags=full
@test "after kill -9 of ptd its target runs on, and the next ptd traces it" {
	guest outlive_daemon
	assert_equal "$(head -n 1 listed) $(grep -c warning listed)" 'test: tracing 0'
	grep -q slow:handle_request listed
}
