#!/usr/bin/env bats
# The hw source loses nothing: call counts against arithmetic, and instruction counts against stock perf.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

export RING_BYTES=16384

# A real CPU would fill so small a ring before anyone could wake.
small_ring() {
	[[ -z ${PTD_RIG_GUEST:-} ]] || echo "--size=$RING_BYTES"
}

assert_trace_fills_rings() {
	(($(perf_script trace.bin -D | grep -oP 'PERF_RECORD_AUXTRACE size: \K\w+' | xargs printf '%d+')0 >= $1 * RING_BYTES))
}

record_and_delete() {
	cp "$STEPS" doomed
	record -- ./doomed fib=10
	rm doomed
}

trace_launched_and_attached() {
	start_daemon
	record "$@" -- "$STEPS" thread=9 fork=10 release fib=15 join
	start_target "$STEPS" thread=7 fork=8 fib=5 wait thread=9 fork=10 release fib=15 join wait
	ptctl start family --pid "$target" --source hw --mode full -o attached.bin "$@"
	step_target
	ptctl stop family
}

assert_families_are_exact() {
	personality "$@"
	# shellcheck disable=SC2046 # it may be no word at all
	in_guest trace_launched_and_attached $(small_ring) -e intel_pt/noretcomp/u
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 9 10 15
	assert_no_gaps attached.bin
	assert_fib_per_thread attached.bin 7 8 9 10 15
}

@test "fib on two threads is exact through rings several times smaller than the trace, and perf agrees" {
	personality skylake
	need_guest
	in_guest record "$(small_ring)" -e intel_pt/noretcomp/u -- "$STEPS" cpu=1 thread=17 release fib=18 join
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 17 18
	assert_trace_fills_rings 5
	ptdecode trace.bin --verify --format stats
	assert_perf_counts_the_same trace.bin
}

@test "a trace decodes after its program is deleted" {
	personality skylake
	in_guest record_and_delete
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 10
}

@test "a command and a running process are exact, with their present and future threads and children" {
	assert_families_are_exact skylake
}

# bats test_tags=full
@test "a dynamic program that calls the vdso decodes on another kernel, through a fork and an exec" {
	personality skylake
	in_guest record -- "$(steps)" clock fork=9 release join "exec=$STEPS" fib=10
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 9 10
	ptdecode trace.bin --format profile | grep -F '[vdso]'
}

# bats test_tags=full
@test "every term that the CPU has reaches it" {
	personality skylake
	need_guest
	in_guest record -e intel_pt/cyc,cyc_thresh=1,mtc_period=6,psb_period=0,ptw,fup_on_ptw/u -- "$STEPS" fib=12
	assert_fib_per_thread trace.bin 12
	(($(perf_script trace.bin -D | grep -cw CYC) > 0))
	in_guest record -e intel_pt/branch=0/u -- "$STEPS" fib=12
	assert_equal "$(stats trace.bin .instructions)" 0
}

# bats test_tags=full
@test "a thousand switches overflow neither the sideband nor the trace's own records" {
	personality skylake
	in_guest record --size 64K -- "$STEPS" cpu=1 sleeps=1000 fib=10
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 10
}

# bats test_tags=full
@test "families are exact on Broadwell" {
	assert_families_are_exact broadwell
}

# bats test_tags=full
@test "families are exact with single-entry ToPA" {
	assert_families_are_exact single-entry
}

# bats test_tags=full
@test "families are exact with no address ranges" {
	assert_families_are_exact no-ranges
}

# bats test_tags=full
@test "families are exact with four address ranges" {
	assert_families_are_exact four-ranges
}

# bats test_tags=full
@test "families are exact when interrupts skid" {
	assert_families_are_exact skid
}

# bats test_tags=full
@test "families are exact when interrupts are lost" {
	assert_families_are_exact lost-interrupts
}

# The guest's CPUs take turns, and on a busy host one turn can fill the ring before another CPU's timer is heard.
record_on_one_cpu() {
	taskset -pc 1 "$BASHPID" >/dev/null
	record "$@"
}

@test "with interrupts lost, a trace of four rings is still exact, and ptctl says why it polls" {
	personality lost-interrupts
	run -0 in_guest record_on_one_cpu "$(small_ring)" -e intel_pt/noretcomp/u -- "$STEPS" cpu=1 fib=19
	assert_output --partial "ToPA interrupts do not arrive"
	assert_trace_fills_rings 4
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 19
}

# Untraced, the guest is a thousand times faster, so any fixed amount of work could vanish in one gap.
spin_through_rings() {
	start_daemon
	start_target "$STEPS" cpu=1 spin wait
	ptctl start spinning --pid "$target" --source hw --mode full --embed none --size "$RING_BYTES" \
		-e intel_pt/noretcomp/u -o trace.bin
	wait_until has_drained spinning $((5 * RING_BYTES))
	ptctl stop spinning
}

has_drained() {
	(($(ptctl status "$1" --json | grep -oP '"bytes": *\K\d+') >= $2))
}

# bats test_tags=full
@test "with interrupts lost and no address ranges, each flush is a reported gap" {
	personality lost-interrupts no-ranges
	run -0 in_guest spin_through_rings
	assert_output --partial "each flush is a gap"
	assert_trace_fills_rings 4
	assert_gaps trace.bin 'tracing-off|ring-full'
	(($(calls trace.bin other) > 1000))
}

# bats test_tags=full
@test "the CPU's own overflows are gaps" {
	personality overflow
	in_guest record -- "$STEPS" fib=14
	assert_gaps trace.bin overflow
	(($(calls trace.bin fib) < $(calls_of 14) && $(calls trace.bin fib) > $(calls_of 14) / 2))
}
