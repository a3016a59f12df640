#!/usr/bin/env bats
# gdb on a trace shows what gdb on the live program shows.
load ../cli/common
load ../cli/debug

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	ulimit -c 0
}

@test "frames and lines at a hundred random stops are live gdb's, unoptimised" {
	build_sample -O0
	run ptctl record --source soft -o trace.bin -- ./sample 60
	compare_with_live_gdb 60
}

@test "frames and lines at a hundred random stops are live gdb's, optimised" {
	build_sample -O2
	run ptctl record --source soft -o trace.bin -- ./sample 60
	compare_with_live_gdb 60
}

@test "frames and lines at a hundred random stops are live gdb's, in a snapshot" {
	build_sample -O2
	run ptctl record --source soft --mode snapshot --size 128k -o trace.bin -- ./sample 60 10000
	assert_regex "$(debug trace.bin reverse-continue)" 'what came before was overwritten'
	compare_with_live_gdb 60 10000
}

@test "stepping forward and back returns to the same place, and so does running to the end and back" {
	build_sample -O2
	run ptctl record --source soft -o trace.bin -- ./sample 3000
	check_round_trips
}

@test "gdb opens where a Go program faulted, and not at the exit that its panic led to" {
	command -v go >/dev/null || skip "go is not installed"
	printf '%s\n' 'package main' '//go:noinline' 'func read(p *int) int { return *p }' 'func main() { read(nil) }' >nil.go
	go build -o nil nil.go
	run -2 ptctl record --source soft -o trace.bin -- ./nil
	assert_regex "$(debug trace.bin bt | functions)" '^main.read main.main'
}
