#!/usr/bin/env bats
# Wherever part of a thread's history is not in the file, there is a gap. Each visit to a CPU runs one instruction.
load common

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	cp "$(program packet-orders.S -nostdlib -static)" app
	python3 -B "$BATS_TEST_DIRNAME/wrapped-rings.py"
}

setup() {
	cd "$BATS_FILE_TMPDIR" || return
}

# assert_history FILE INSTRUCTIONS GAPS: each gap is "CAUSE TID TIME".
assert_history() {
	assert_equal "$(ptdecode "$1" --format stats --json --verify 2>/dev/null |
		jq -r '"\(.instructions): \(.gaps | map("\(.cause) \(.tid) \(.time)") | join(", "))"')" "$2: $3"
}

@test "a thread that ran on a CPU whose ring has wrapped since has one gap there" {
	assert_history middle.data 3 'other-cpu 10 2000'
	run -3 ptdecode middle.data --format insns --strict
	assert_output --regexp 'syscall.*gap: other-cpu.*syscall.*syscall'
}

@test "what came before a thread's oldest trace is no gap" {
	assert_history start.data 3 ''
}

@test "a thread that last ran on a CPU that the snapshot left out ends in a gap" {
	assert_history left-out.data 1 'other-cpu 10 2000'
}

@test "trace without sideband is not decoded, and any thread may have run in it" {
	assert_history unknown.data 4 'other-cpu 10 1501, other-cpu 10 3501'
}

@test "a thread that ran on a stopped CPU has a gap there if it was traced afterwards, and else just ends" {
	assert_history stopped.data 3 'other-cpu 10 3500'
	run -3 ptdecode stopped.data --format insns --strict
	assert_output --regexp 'syscall.*syscall.*gap: other-cpu.*syscall'
	assert_history ended.data 2 ''
}

@test "a ring in which nothing ran gives no length of history" {
	run -0 ptdecode idle.data
	assert_line --regexp '^History +0 instructions in [0-9] threads?$'
}

@test "a pause that begins at the fatal fault is no missing history, and one that began before it is" {
	run -0 --separate-stderr ptdecode pause-at-fault.data
	assert_line --regexp '^ +thunk:'
	refute_line --regexp '^Gaps'
	run -0 --separate-stderr ptdecode pause-before-fault.data
	assert_line --regexp '^ +thunk:'
	assert_line --regexp '^Gaps +1,'
	assert_line --partial '[unknown callers]'
}
