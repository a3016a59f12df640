#!/usr/bin/env bats
# ptdecode beside perf script, on recordings made by stock perf record and by ptctl record.
load rig
load perf

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	personality skylake
}

# assert_same_instructions THREADS: every thread's addresses are the same, in the same order.
assert_same_instructions() {
	local tid tids
	perf_script --itrace=i1i -F tid,ip | awk '{ printf "%16s\n", $2 >("perf." $1) }'
	mapfile -t tids < <(find . -name 'perf.[0-9]*' | cut -d. -f3)
	assert_equal "${#tids[@]}" "$1"
	assert_equal "$(ptdecode perf.data --format stats --json --verify | jq .instructions)" "$(cat perf.[0-9]* | wc -l)"
	for tid in "${tids[@]}"; do
		ptdecode perf.data --format ips --tid "$tid" >ours
		tr ' ' 0 <"perf.$tid" | cmp - ours
	done
}

# The two decoders' times for each call of fib are within a microsecond.
assert_same_times() {
	perf_script --itrace=b --ns -F time,ip,addr,sym,symoff,flags |
		awk '$2 == "call" && $NF == "fib+0x0" { gsub(/[.:]/, "", $1); print $1 }' >perf.times
	ptdecode perf.data --format calls --json | jq -r 'select(.type == "call" and .function == "fib") | .time' >our.times
	assert_equal "$(wc -l <perf.times) $(wc -l <our.times)" "$FIB_CALLS $FIB_CALLS"
	# A decoder that knew no time between TSC packets would give few distinct values.
	(($(uniq perf.times | wc -l) > FIB_CALLS / 20))
	assert_equal "$(paste perf.times our.times | awk '$1 - $2 > 1000 || $2 - $1 > 1000' | head)" ''
}

# record_with_ptctl EVENT
record_with_ptctl() {
	guest ptctl record --source hw --embed none -e "$1" -o perf.data -- "$(program rig/fibonacci.c -static)" 15
}

@test "per thread, with CYC and PTWRITE: the same instructions, and times within a microsecond" {
	need_guest
	perf_record -e intel_pt/cyc,ptw,fup_on_ptw,mtc=0/u --per-thread --timestamp -- ptwrite
	assert_same_instructions 1
	assert_same_times
}

@test "with MTC: times within a microsecond" {
	record_with_ptctl intel_pt/mtc/u
	assert_same_times
}

# bats test_tags=full
@test "with MTC and CYC together: times within a microsecond" {
	record_with_ptctl intel_pt/mtc,cyc/u
	assert_same_times
}

@test "per CPU: the same instructions for each of three tasks that share two rings" {
	PERF_CPUS=0,1 perf_record -e intel_pt//u -- threads fork
	assert_same_instructions 3
}

# bats test_tags=full
@test "a snapshot of a ring that wrapped: the same instructions" {
	PERF_CPUS=0 perf_record -e intel_pt/noretcomp,psb_period=0/u -Se -m ,2 --
	assert_same_instructions 1
	(($(fib_entries_by_perf) < FIB_CALLS))
}

@test "filtered: the same instructions" {
	perf_record -e intel_pt//u --filter "filter $(function_range fib) @ WORKLOAD" -- threads
	assert_same_instructions 2
	assert_equal "$(fib_entries_by_perf | xargs)" "$FIB_CALLS $FIB_CALLS"
}

# bats test_tags=full
@test "on Broadwell, which has TSC packets alone: the same instructions" {
	personality broadwell
	PERF_CPUS=0 perf_record -e intel_pt//u -m ,32 --
	assert_same_instructions 1
}

# bats test_tags=full
@test "after retpolines, whose returns match no call: the same instructions" {
	perf_record -e intel_pt//u --per-thread -- retpoline
	assert_equal "$(fib_entries_by_perf)" "$FIB_CALLS"
	perf_script --itrace=i1i -F ip | tr -d ' ' >perf.ips
	ptdecode perf.data --format ips | sed 's/^0*//' | cmp - perf.ips
}

# bats test_tags=full
@test "a filter that is left by direct calls, which give no address: the same instructions" {
	perf_record -e intel_pt//u --filter "filter $(function_range compute) @ WORKLOAD" -- threads
	perf_script -D | grep -q 'TIP.PGD no ip'
	assert_same_instructions 2
}

# bats test_tags=full
@test "each OVF is a gap" {
	personality overflow
	perf_record -e intel_pt//u --per-thread --
	ptdecode perf.data --format stats --json --verify >stats.json
	assert_equal "$(jq '.gaps | length' stats.json)" "$(count_packets OVF)"
	assert_equal "$(jq .instructions stats.json)" "$(perf_script --itrace=i1i -F ip | wc -l)"
}
