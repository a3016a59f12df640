#!/usr/bin/env bats
# The report says where a bad value came from. tests/slow/origin.bats checks many more crashes.
load common
load origin

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

steps() {
	jq -r '.crash.origin | map("\(.function):\(.line) \(.action)\(if .certain then "" else "?" end)") | join(", ")' report.json
}

@test "the demo's null pointer is followed to the return that made it" {
	gcc -g -o orders "$PTD_SOURCE/examples/orders.c"
	run ptctl record --source soft -o trace.bin -- ./orders
	ptdecode trace.bin --json >report.json
	assert_equal "$(steps)" 'apply_discount:32 used, price_order:40 passed, price_order:37 stored, find_customer:26 returned'
	run ptdecode trace.bin
	assert_line --regexp '^  apply_discount +orders.c:32 +customer dereferenced$'
	assert_line '  There it is the constant 0.'
}

@test "a store through an unknown pointer makes the steps behind it uncertain" {
	run judge_origin aliased_global -O0
	assert_output --regexp '^[1-9] 0 [1-9] 1$'
}

@test "a stale global shows where it was stored, and where its block was freed" {
	record_crash stale_global -O0
	run steps
	assert_output --partial "stale_global:$(line_marked 'stale block freed') freed?, remember:$(line_marked 'stale pointer stored') stored"
}

@test "a call of address zero is followed" {
	record_crash null_handler -O0
	assert_equal "$(jq -r '.crash | "\(.origin_operand) \(.origin[-1].line) \(.origin_end)"' report.json)" \
		"target $(line_marked 'made: null_handler') zero"
}

@test "a library's result is named when it is used on the same line, or in a program with no lines" {
	echo 'int main(void) { return *__builtin_strchr(getenv("PATH"), 10); }' >lost.c
	ulimit -c 0
	for flag in -g -g0; do
		gcc "$flag" -include stdlib.h -o lost lost.c
		run ptctl record --source soft -o trace.bin -- ./lost
		assert_equal "$(ptdecode trace.bin --json | jq -r '.crash.origin | map(.text) | join(", ")')" 'dereferenced, returned by strchr'
	done
}
