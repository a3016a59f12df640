#!/usr/bin/env bats
# The report blames the line that a person would.
load common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

# record_ending ENDING [CAPTURE-FLAG...]
record_ending() {
	run ptctl record --source soft "${@:2}" -o trace.bin -- "$(program report-endings.c -O2)" "$1"
	ptdecode trace.bin --json >report.json
}

line_of() {
	grep -n "$1" "$PTD_SOURCE/tests/programs/${2:-report-endings.c}" | cut -d: -f1
}

assert_report() {
	assert_equal "$(jq -r "$1" report.json)" "$2"
}

CRASH='.crash | "\(.signal) \(.culprit):\(.line) \(.stack[:(.stack | index("main")) + 1] | join(" "))"'

@test "a fault is blamed on its line, through inlining, with the loop before it folded" {
	record_ending segv
	assert_report "$CRASH" "SIGSEGV store:$(line_of 'guilty: segv') store faults main"
	assert_report '.crash | "\(.address) \(.comm) \(.pid == .tid) \(.stack_complete)"' '0x0 report-endings true true'
	assert_report '.last_calls[-1] | "\(.function) \(.ends_loop.repeats)"' 'step 1000'
	assert_report '.last_lines[-1].line' "$(line_of 'guilty: segv')"
	# The compiler moves part of the statement after the fault ahead of it.
	assert_report "any(.last_lines[]; .line == $(line_of 'store(1)') + 1)" false

	run ptdecode trace.bin
	assert_line --regexp '^Crash +report-endings \(pid [0-9]+\) died of SIGSEGV at address 0x0$'
	assert_line --partial '*nowhere = value;'
	assert_line --regexp '^ +step +\(1,000 times\)$'
	refute_output --partial $'\e'
	assert [ "${#lines[@]}" -le 40 ]
}

@test "a failed assert names the user's line" {
	record_ending assert
	assert_report "$CRASH" "SIGABRT asserts:$(line_of 'guilty: assert') asserts main"
	assert_report '.last_calls[-1].function' __assert_fail@plt
	assert_equal "$(ptdecode trace.bin --json --last 50 | jq -r '.last_calls[0].function')" main
}

@test "a failed assert names the same line when its handler makes tail calls" {
	record_ending tail
	assert_report "$CRASH" "SIGABRT asserts_by_tail_calls:$(line_of 'guilty: tail calls') asserts_by_tail_calls main"
	assert_report '.crash.ended_by' assert_fail
}

@test "an uncaught throw names the user's line" {
	run ptctl record --source soft -o trace.bin -- "$(program stack-exceptions.cc -O2)" uncaught
	ptdecode trace.bin --json >report.json
	assert_report '.crash | "\(.signal) \(.culprit):\(.line) \(.ended_by)"' \
		"SIGABRT thrower:$(line_of 'the throw' stack-exceptions.cc) __cxa_throw"
}

@test "a fault inside libc, or a call to nowhere, is blamed on the caller" {
	record_ending libc
	assert_report '.crash | "\(.culprit):\(.line) \(.stack[1])"' "misuses_libc:$(line_of 'guilty: libc') misuses_libc"
	record_ending null
	assert_report "$CRASH" "SIGSEGV calls_null:$(line_of 'guilty: null') calls_null main"
}

@test "the report ends at the first fault, whether its handler raises it again or returns" {
	for ending in handler refault; do
		record_ending "$ending"
		assert_report "$CRASH" "SIGSEGV store:$(line_of 'guilty: segv') store faults main"
		assert_report '.last_calls[-1] | "\(.function) \(.ends_loop.repeats)"' 'step 1000'
	done
}

@test "deep recursion still fits a screen" {
	record_ending deep
	assert_report '.crash | .omitted_frames + (.stack | map(select(. == "goes_deep")) | length)' 5001
	run ptdecode trace.bin
	assert_line --regexp '^  goes_deep .* \(5,000 frames\)$'
	assert [ "${#lines[@]}" -le 40 ]
}

@test "after a longjmp that fits several frames, the stack says that it is a guess" {
	record_ending jump
	assert_report '.crash | "\(.culprit) \(.stack_complete) \(.frames[2] | "\(.function) \(.guessed)")"' \
		'store false jumps_back true'
}

@test "the report says where the other threads were" {
	record_ending threads
	assert_report '.other_threads | map("\(.ended) \(.function)") | join(", ")' 'false idles, true null'
}

@test "an exit is no crash" {
	record_ending exit
	assert_report '"\(.version) \(.crash) \(.exit_code) \(.last_calls[-1].function)"' '1 null 7 step'
}

@test "a handler that exits is a crash, with the code that it gave" {
	local mode
	for mode in full snapshot; do
		record_ending bail --mode "$mode"
		assert_report '"\(.crash.signal) \(.crash.culprit) \(.exit_code) \(.signal)"' 'SIGSEGV store 70 null'
	done
	ptdecode trace.bin | grep 'took SIGSEGV at address 0x0, and its handler exited with code 70$'
}

@test "a panic names the user's line, though its stack is unwound before the exit" {
	record_ending panic
	assert_report '"\(.crash) \(.exit_code) \(.thread.stack[:2] | join(" "))"' 'null 101 panics main'
	ptdecode trace.bin | grep "^Culprit  panics at report-endings.c:$(line_of 'guilty: panic'): it panicked$"
}

# record_script SCRIPT [CAPTURE-FLAG...]: the script has the program as $0.
record_script() {
	run ptctl record --source soft "${@:2}" -o trace.bin -- sh -c "$1" "$(program report-endings.c -O2)"
	ptdecode trace.bin --json >report.json
}

# shellcheck disable=SC2016 # for the inner shell
@test "among several processes, the report is about the one that explains the ending" {
	record_script '"$0" segv; exit 3'
	assert_report .crash.culprit store
	record_script 'sh -c "kill -9 \$\$"; exit 3'
	assert_report '"\(.crash) \(.exit_code) \(.thread.comm)"' 'null 3 sh'
	record_script 'sh -c "kill -9 \$\$"; exit'
	assert_report .crash.signal SIGKILL
	record_script '"$0" exit; exit 4' --only report-endings
	ptdecode trace.bin | grep '^Shown    report-endings (pid [0-9]*), which had ended$'
}

# shellcheck disable=SC2016 # for the inner shell
@test "a script that timed out is reported where it hangs, and not for an earlier crash" {
	record_script '"$0" segv; "$0" hang; exit' --timeout 4s --only report-endings
	assert_report '"\(.trigger) \(.crash) \(.thread.frames[] | select(.function == "main").line)"' \
		"timeout null $(line_of 'guilty: hang')"
}

@test "a snapshot learns its outer frames from returns, and says that the rest are unknown" {
	record_ending churn --mode snapshot --size 64K --on crash
	assert_report '"\(.overwritten) \(.crash.stack_complete) \(.crash.stack | join(" "))"' \
		'true false store faults churns_then_faults'
	run ptdecode trace.bin --format folded
	assert_line --regexp '^\[unknown callers\];churns_then_faults;churns;step [0-9]+$'
	refute_line --regexp '^\[unknown callers\];(churns|step)[; ]'
}
