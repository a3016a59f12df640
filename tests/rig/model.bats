#!/usr/bin/env bats
# The model, checked with stock perf and arithmetic. Nothing of ptd's runs here.
load rig
load perf

# assert_exact_on PERSONALITY [PERF-OPTION...]
assert_exact_on() {
	personality "$1"
	perf_record -e intel_pt//u "${@:2}" -- threads fork
	assert_perf_finds_no_errors
	assert_equal "$(fib_entries_by_perf | xargs)" "$FIB_CALLS $FIB_CALLS $FIB_CALLS"
}

@test "perf counts every call of three tasks, across interrupts and between MTC packets" {
	need_guest
	assert_exact_on skylake
	(($(count_packets MTC) > 0 && $(count_packets TMA) > 0 && $(count_packets FUP) > $(count_packets PSB)))
}

# bats test_tags=full
@test "perf reads CYC and PTWRITE" {
	need_guest
	personality skylake
	perf_record -e intel_pt/cyc,ptw,fup_on_ptw/u --per-thread -- ptwrite
	assert_perf_finds_no_errors
	assert_equal "$(fib_entries_by_perf)" "$FIB_CALLS"
	(($(count_packets CYC) > FIB_CALLS))
	run perf_script --itrace=w -F synth,ip,sym
	assert_line --index 0 --regexp 'payload: 0xc0ffee .* main'
	assert_line --index 1 --regexp 'payload: 0x1122334455667788 .* main'
}

# bats test_tags=full
@test "perf goes on after OVF, and finds nothing else wrong" {
	personality overflow
	perf_record -e intel_pt//u --per-thread --
	run --separate-stderr perf_script --itrace=e -F ip
	assert_equal "$(grep -c 'Overflow packet' <<<"$output")" "${#lines[@]}"
	assert_equal "$(count_packets OVF)" "${#lines[@]}"
	(($(count_packets PSB) > ${#lines[@]}))
	calls=$(fib_entries_by_perf)
	((calls < FIB_CALLS && calls > FIB_CALLS * 9 / 10))
}

# bats test_tags=full
@test "perf is exact with one ToPA entry" {
	assert_exact_on single-entry -m ,32
}

# bats test_tags=full
@test "on Broadwell perf counts every call, though no TSC marks a switch between sibling threads" {
	personality broadwell
	PERF_CPUS=0 perf_record -e intel_pt//u -m ,32 -- threads
	assert_perf_finds_no_errors
	assert_equal "$(($(fib_entries_by_perf | paste -sd +)))" $((2 * FIB_CALLS))
	assert_equal "$(count_packets MTC)" 0
	(($(count_packets TSC) < $(count_packets TIP.PGE) / 2))
}

# bats test_tags=full
@test "perf is exact when every MTC of kernel time is written" {
	personality every-mtc
	perf_record -e intel_pt//u --per-thread -m ,2048 --
	assert_perf_finds_no_errors
	assert_equal "$(fib_entries_by_perf)" "$FIB_CALLS"
	(($(count_packets MTC) > 100 * $(count_packets TIP.PGE)))
}

# bats test_tags=full
@test "perf is exact when interrupts are late" {
	assert_exact_on late-interrupts -m ,32
}

# bats test_tags=full
@test "perf is exact when interrupts skid" {
	assert_exact_on skid -m ,32
}

# bats test_tags=full
@test "perf is exact when interrupts are lost, while the ring has room" {
	assert_exact_on lost-interrupts -m ,32
}

# bats test_tags=full
@test "perf is exact without return compression, and with frequent PSB packets" {
	personality no-ranges
	perf_record -e intel_pt/noretcomp,psb_period=0/u -- threads
	assert_perf_finds_no_errors
	assert_equal "$(fib_entries_by_perf | xargs)" "$FIB_CALLS $FIB_CALLS"
	(($(count_packets TIP) > 2 * FIB_CALLS && $(count_packets PSB) > 8))
}

# bats test_tags=full
@test "each of four address ranges filters" {
	personality four-ranges
	perf_record -e intel_pt//u --filter \
		'filter leaf @ WORKLOAD, filter on_signal @ WORKLOAD, filter compute @ WORKLOAD, filter fib @ WORKLOAD' --
	assert_perf_finds_no_errors
	assert_equal "$(fib_entries_by_perf)" "$FIB_CALLS"
	assert_equal "$(perf_script --itrace=i1i -F ip,sym | awk '{ print $2 }' | sort -u | xargs)" \
		"compute fib leaf on_signal"
}

# bats test_tags=full
@test "a tracestop range stops the trace" {
	need_guest
	personality skylake
	perf_record -e intel_pt//u --per-thread --filter 'tracestop fib @ WORKLOAD' --
	(($(count_packets TraceSTOP) > 0))
	assert_equal "$(fib_entries_by_perf)" ''
}
