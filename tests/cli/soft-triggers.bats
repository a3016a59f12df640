#!/usr/bin/env bats
# Snapshots, triggers and live sessions on the soft source.
load soft

crash_of() {
	ptdecode "${1:-trace.bin}" --json 2>/dev/null | jq -r '.crash | "\(.signal) \(.culprit)"'
}

@test "a wrapped ring keeps the end of the run, and perf reads it" {
	record --mode snapshot --size 16k -- "$CASES" threads 1 25
	assert_exact
	local calls
	calls=$(calls_of fib)
	((calls > 10000 && calls < $(fib_calls 25) / 2))
	assert_equal "$(perf script -i trace.bin --itrace=i1ie -F tid | wc -l)" "$(stat_of .instructions)"
}

@test "the ring survives SIGKILL, to the last branch before an endless loop" {
	converse ptctl record --source soft --mode snapshot --size 16k --on crash -- "$CASES" spin
	has_spun() { (($(cut -d' ' -f14 "/proc/$TARGET/stat") >= before + 3)); }
	local before
	before=$(cut -d' ' -f14 "/proc/$TARGET/stat")
	wait_until has_spun
	kill -KILL "$TARGET"
	wait "$JOB" || assert_equal $? 137
	assert_exact
	assert_equal "$(calls_of mark_b)" 1
	assert_regex "$(crash_of)" '^SIGKILL'
}

@test "the fault is kept when its handler fills the ring many times" {
	run -139 record --mode snapshot --size 16k --on crash -- "$CASES" crash_with_handler
	assert_equal "$(crash_of)" 'SIGSEGV fault'
	assert_equal "$(calls_of crash_with_handler)" 1
}

@test "a fault that is survived is no crash, and a worker's is" {
	record --mode snapshot --on crash -- "$CASES" survive
	[[ ! -e trace.bin ]]
	record --mode snapshot --on crash -- "$CASES" worker_crashes
	assert_equal "$(crash_of)" 'SIGSEGV fault'
	assert_equal "$(stat_of '.threads | length')" 1
}

@test "fail fires on a non-zero status only" {
	record --mode snapshot --on fail -- "$CASES" mark_a
	[[ ! -e trace.bin ]]
	run -2 record --mode snapshot --on fail -- "$CASES" no_such_case
	assert_equal "$(calls_of main)" 1
}

@test "call: ends the trace at the call" {
	record --mode snapshot --on call:mark_b -- "$CASES" steps 5 </dev/null >/dev/null
	assert_exact
	assert_equal "$(calls_of mark_a) $(calls_of fib)" '1 0'
}

@test "slow: catches one slow call in a thousand, on a later thread" {
	record --mode snapshot --on slow:handle_request:250ms -- "$CASES" requests
	assert_exact
	assert_equal "$(calls_of mark_a) $(calls_of handle_request)" '1 701'
}

@test "a pause is a gap that holds none of the calls made meanwhile" {
	start_daemon
	converse ptctl exec job --source soft -- "$CASES" steps 5
	step
	ptctl pause job
	step
	ptctl resume job
	step
	wait "$JOB"
	ptctl snapshot job -o trace.bin
	assert_equal "$(calls_of fib)" $((2 * $(fib_calls 5)))
	assert_equal "$(stat_of '.gaps | length')" 1
}

@test "a fault during a pause is placed by its signal, and the frames from before the pause are only a guess" {
	start_daemon
	converse ptctl exec job --source soft -o trace.bin -- "$(program causes.c -O1)" told -
	ptctl pause job
	echo >&"$TO"
	wait "$JOB" || true
	ptctl stop job
	assert_equal "$(ptdecode trace.bin --json 2>/dev/null |
		jq -r '.crash | "\(.culprit) \(.stack_complete), main \(.frames[] | select(.function == "main").guessed)"')" \
		'bug false, main true'
}

@test "ptctl exec keeps its pid, and a live session takes a new filter" {
	start_daemon
	converse ptctl exec job --source soft --filter "filter mark_a @ $CASES" -- "$CASES" steps 5
	assert_equal "$TARGET" "$JOB"
	step
	ptctl filter job "filter mark_b @ $CASES"
	step
	step
	wait "$JOB"
	ptctl snapshot job -o trace.bin
	assert_exact
	local length
	length=$(objdump --no-show-raw-insn --disassemble=mark_a "$CASES" | grep -cE '^ +[0-9a-f]+:')
	run -0 ptdecode trace.bin --format profile --json
	assert_equal "$(jq -c '[.functions[] | select(.instructions > 0) | [.name, .instructions]] | sort' <<<"$output")" \
		"[[\"mark_a\",$length],[\"mark_b\",$((2 * length))]]"
}

@test "call: and slow: take C++ names as ptdecode prints them, and list overloads" {
	g++ -o shop -x c++ - <<-'EOF'
		namespace shop {
		int total() { return 0; }
		int add(int) { return 0; }
		int add(double) { return 0; }
		}
		int main() { return shop::total() + shop::add(1) + shop::add(1.0); }
	EOF
	record --mode snapshot --on slow:shop::total:1ns -- ./shop
	assert_equal "$(calls_of shop::total) $(calls_of shop::add)" '1 0'
	run -125 record --mode snapshot --on call:shop::add -- ./shop
	assert_output --partial "'shop::add(int)', 'shop::add(double)'"
	record --mode snapshot --on 'call:shop::add(double)' -- ./shop
	(($(calls_of shop::add) >= 1))
}

@test "threads that get no ring are mentioned once for their process" {
	run -0 record --size 16k --memory 16k -- "$CASES" threads 4 5
	assert_equal "$(grep -c 'no ring' <<<"$output")" 1
}
