#!/usr/bin/env bats
# What a real machine does to capture: long stays in the kernel, late interrupts, a clock that moves, and its limits.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

# A dump that moved to another CPU would spare the ring that has the crash.
dump_core() {
	taskset -pc 1 "$BASHPID" >/dev/null
	ulimit -c unlimited
	echo 1 >/proc/sys/vm/overcommit_memory
	with_paranoid 2 as_user env -u PTD_SOCKET ptctl record --source hw --no-report --mode snapshot --on crash --size 1M \
		-o trace.bin -- "$1" large $((16 << 30)) || echo "status $?"
	echo 0 >/proc/sys/vm/overcommit_memory
	echo "core of $(($(stat -c %s core*) >> 30)) GiB"
}

# bats test_tags=full
@test "an ordinary user's crash names its culprit, though the MTC packets of its core dump wrap the ring" {
	personality every-mtc
	run -0 in_guest dump_core "$(program rig/crashes.c -static)"
	assert_line 'status 139'
	assert_line 'core of 16 GiB'
	assert_equal "$(ptdecode trace.bin --json | jq -r '.crash | "\(.signal) \(.culprit)"')" "SIGSEGV write_to_nowhere"
}

examine() {
	ptctl doctor --json >doctor.json
}

# bats test_tags=full
@test "interrupts that come after a short loop has ended are not taken for lost" {
	personality late-interrupts
	in_guest examine
	assert_equal "$(jq -r '.checks[] | select(.name == "interrupts").status' doctor.json)" ok
}

warnings_of() {
	{ ptdecode "$1" --format stats >/dev/null; } 2>&1
}

# step_clock_midway PTCTL-OPTION...
step_clock_midway() {
	start_daemon
	start_target "$STEPS" cpu=1 wait fib=8 wait other=16 fib=10 wait
	ptctl start clock --pid "$target" --source hw --size 16K -e intel_pt/noretcomp/u "$@"
	step_target
	(($#)) || ptctl snapshot clock -o before.bin
	echo 5000000000 >/sys/module/pt_model/parameters/step_clock
	(($#)) || ptctl snapshot clock -o trace.bin
	(($#)) || step_target
	(($#)) || ptctl snapshot clock -o after.bin
	ptctl stop clock
}

# bats test_tags=full
@test "when the clock moves against the TSC, trace from before is marked, and later trace has the new clock" {
	personality skylake
	need_guest
	in_guest step_clock_midway
	assert_equal "$(warnings_of before.bin)" ''
	assert_regex "$(warnings_of trace.bin)" 'threads mixed up'
	grep -q 'clock has moved' ptd.log
	assert_equal "$(warnings_of after.bin)" ''
	assert_equal "$(calls after.bin fib)" "$(calls_of 10)"
	local before after
	before=$(perf_script before.bin -D | awk '/^ *Time Zero/ { print $3 }')
	after=$(perf_script after.bin -D | awk '/^ *Time Zero/ { print $3 }')
	assert_equal $(((after - before + 500000000) / 1000000000)) 5
}

# bats test_tags=full
@test "a full-mode trace says that the clock moved" {
	personality skylake
	need_guest
	in_guest step_clock_midway --mode full -o trace.bin
	assert_regex "$(warnings_of trace.bin)" 'threads mixed up'
}

# Mainline kernels take any level above 2 as 2. Debian's is given 2, and made to show 3.
record_at_mainline_level_3() {
	echo 3 >level
	mount --bind level /proc/sys/kernel/perf_event_paranoid
	as_user ptctl record --source hw -o trace.bin -- "$STEPS" fib=10 || true
	umount /proc/sys/kernel/perf_event_paranoid
}

# bats test_tags=full
@test "perf_event_paranoid 3 is no obstacle on a kernel that takes it as 2" {
	personality skylake
	need_guest
	in_guest with_paranoid 2 record_at_mainline_level_3
	assert_fib_per_thread trace.bin 10
}

# 40 threads on 4 CPUs take 480 descriptors, and 160 or 320 more to keep faults.
attach_with_few_descriptors() {
	local threads=()
	for _ in {1..39}; do
		threads+=(thread=1)
	done
	ulimit -n 620
	start_daemon
	start_target "$STEPS" "${threads[@]}" wait fib=10 wait
	ptctl start many --pid "$target" --source hw --size 64K 2>start.log
	step_target
	ptctl snapshot many -o trace.bin
}

# bats test_tags=full
@test "when descriptors run short, the sampling of faults gives way to the threads" {
	personality skylake
	need_guest
	in_guest attach_with_few_descriptors
	grep -q 'descriptors are running short' start.log
	assert_fib_per_thread trace.bin 10
}

record_siblings() {
	record -e intel_pt//u -- "$STEPS" cpu=1 thread=13 thread=14 release fib=12 join 2>record.log
}

# bats test_tags=full
@test "on Broadwell, sibling threads on one CPU are told apart" {
	personality broadwell
	in_guest record_siblings
	assert_fib_per_thread trace.bin 12 13 14
	grep -q 'no MTC' record.log
}
