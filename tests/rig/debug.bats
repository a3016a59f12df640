#!/usr/bin/env bats
# gdb on a trace from the hw source, whose threads share rings and are interrupted by the kernel.
load rig
load ../cli/debug

record_sample() {
	ulimit -c 0
	ptctl record --source hw --no-report -o trace.bin -- ./sample "$@" || (($? == 139))
}

# bats test_tags=full
@test "gdb on an hw trace has live gdb's frames and lines at a hundred random stops, and steps back to the same place" {
	personality skylake
	ulimit -c 0
	build_sample -O2
	GUEST_SECONDS=600 guest record_sample 60
	assert_equal "$(debug trace.bin bt | functions)" 'fail main'
	check_round_trips
	compare_with_live_gdb 60
}
