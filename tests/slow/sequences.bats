#!/usr/bin/env bats
# A signal at every instruction, for each other way that code is translated, and along the paths through the runtime.
load ../cli/sequences

@test "operands within reach, and at low addresses" {
	signal_everywhere near quick
	signal_everywhere low quick
}

@test "with timing packets" {
	signal_everywhere near quick -e intel_pt/cyc,mtc/u
}

@test "without return compression" {
	signal_everywhere far quick -e intel_pt/noretcomp/u
	signal_everywhere low quick -e intel_pt/noretcomp/u
}

@test "in code that is compared before it runs" {
	signal_everywhere near 'quick writable'
}

@test "in code that a filter leaves out" {
	signal_everywhere near quick --filter "filter main @ $(sequences near)"
}

@test "among guard faults" {
	signal_everywhere near quick -e intel_pt/psb_period=0/u
}

@test "in the runtime: an uncompressed return, a system call and a change of the mask" {
	signal_everywhere near slow
}
