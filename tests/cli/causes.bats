#!/usr/bin/env bats
# The report tells what made a program fail, which is often not where it died.
load common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	CAUSES=$(program causes.c -O1)
}

# record CAPTURE-FLAG... -- COMMAND...
record() {
	rm -f trace.bin
	ptctl record --source soft -o trace.bin "$@" >printed 2>errors || true
	ptdecode trace.bin --json >report.json
}

line_of() {
	grep -n "guilty: $1" "$PTD_SOURCE/tests/programs/causes.c" | cut -d: -f1
}

assert_report() {
	assert_equal "$(jq -r "$1" report.json)" "$2"
}

STORY='"\(.crash | "\(.cause) \(.signal) \(.culprit):\(.line)"), then \(.signal // .exit_code)"'

@test "the story is the fault whose handler never came back, whatever that handler does for many rings" {
	local ending
	for ending in kill:SIGKILL abort:SIGABRT fault:SIGSEGV exit:1 neighbour:SIGABRT; do
		record --mode snapshot --size 64K --on crash -- "$CAUSES" blocked "${ending%:*}"
		assert_report "$STORY" "fault SIGSEGV bug:$(line_of bug), then ${ending#*:}"
	done
	ptdecode trace.bin | grep 'took SIGSEGV at address 0x0, and then died of SIGABRT$'
}

@test "a handler that ends in a tail call is no part of the story" {
	record -- "$(program causes.c -O1 -foptimize-sibling-calls)" blocked abort
	ptdecode trace.bin --format calls --function on_fault --depth 1 | grep 'cleans_up (tail call)'
	assert_report '"\(.crash.handler) \(.last_calls[-2].function) \(.crash.origin[0].line)"' "on_fault bug $(line_of bug)"
}

@test "a handler that leaves its own signal unblocked is followed too" {
	record --mode snapshot --size 64K --on crash -- "$CAUSES" jvm abort
	assert_report "$STORY" "fault SIGSEGV bug:$(line_of bug), then SIGABRT"
	local ending
	for ending in kill:SIGKILL abort:SIGABRT; do
		record -- "$CAUSES" unblocked "${ending%:*}"
		assert_report "$STORY" "fault SIGSEGV bug:$(line_of bug), then ${ending#*:}"
	done
}

@test "a fault that the program survived is not blamed for a later abort" {
	local manner
	for manner in blocked unblocked jvm; do
		record --mode snapshot --on crash -- "$CAUSES" "$manner" survive
		assert_report "$STORY" "abort SIGABRT gives_up:$(line_of 'gives up'), then SIGABRT"
	done
}

@test "a signal that was sent names its sender, and no culprit" {
	local signal
	for signal in SEGV ABRT; do
		record -- "$CAUSES" sent "$(kill -l "$signal")"
		assert_report '.crash | "\(.cause) \(.sender_pid) \(.culprit) \(.signature)"' "sent $(<printed) null SIG$signal sent"
	done
	ptdecode trace.bin | grep "died of SIGABRT, sent by causes (pid $(<printed))$"

	record -- "$CAUSES" watchdog -
	assert_report '.crash | "\(.cause) \(.sender_pid == .pid) \(.culprit)"' 'sent true null'
	ptdecode trace.bin | grep "sent by its thread $(jq '.other_threads[0].tid' report.json)$"
}

@test "a sanitizer's report ends the story at the line that the sanitizer names" {
	local checked
	checked=$(program causes.c -O1 -fsanitize=shift -fno-sanitize-recover)
	UBSAN_OPTIONS=abort_on_error=0 record -- sh -c "'$checked' shift -; exit 5"
	assert_report '.crash | "\(.cause) \(.signal) \(.stack[0]) causes.c:\(.line)"' \
		"sanitizer null shifts $(grep -om1 'causes\.c:[0-9]*' errors)"

	UBSAN_OPTIONS=halt_on_error=0 record -- "$(program causes.c -O1 -fsanitize=shift)" shift -
	grep -q 'runtime error' errors
	assert_report .crash null
}

@test "one bug has one signature, wherever the program is, and another bug has another" {
	record -- "$CAUSES" plain -
	assert_report .crash.signature "SIGSEGV in bug at causes.c:$(line_of bug)"
	local first
	first=$(jq -r .crash.signature report.json)
	record -- "$(program causes.c -O1 -no-pie)" blocked abort
	assert_report .crash.signature "$first"
	OTHER_BUG=1 record -- "$CAUSES" plain -
	assert_report .crash.signature "SIGSEGV in bug at causes.c:$(($(line_of bug) - 1))"
}

@test "without lines, a signature has the address in the file" {
	strip -g -o bare "$CAUSES"
	record -- ./bare plain -
	run jq -r .crash.signature report.json
	assert_output --regexp '^SIGSEGV in bug at 0x'
	addr2line -e "$CAUSES" "${output##* }" | grep "causes.c:$(line_of bug)\$"
}

@test "a stack overflow has one signature, wherever the stack runs out" {
	local padding
	for padding in 0 64 240; do
		record -- "$CAUSES" overflow "$padding"
		assert_report .crash.signature 'SIGSEGV in recursion of ping'
	done
}

@test "a folder's failures are grouped by signature, commonest first, with one example of each" {
	mkdir failures
	keep() {
		local i
		for ((i = 0; i < $2; i++)); do ln trace.bin "failures/$1-$i.bin"; done
	}
	record -- "$CAUSES" plain -
	keep a 3
	record -- "$CAUSES" blocked survive
	keep b 12
	record -- true
	keep c 2
	run -0 ptdecode failures
	assert_line --index 1 --regexp '^ +12  SIGABRT in gives_up at causes.c:[0-9]+ from main at'
	assert_line --index 2 --regexp '^ +3  SIGSEGV in bug at'
	assert_line --index 3 --regexp '^ +2  \[no crash]$'
	assert_equal "$(awk '$1 == "Trace" { print $2 }' <<<"$output" | xargs)" \
		'failures/b-0.bin failures/a-0.bin failures/c-0.bin failures/c-1.bin'
	assert_equal "$(ptdecode failures --json | wc -l)" 17
}
