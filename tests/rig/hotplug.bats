#!/usr/bin/env bats
# CPUs that go offline and come online under a session. Whatever is not in the trace must be a gap.
# shellcheck disable=SC2154 # spawn sets pid
load rig
load daemon

FIB_10_CALLS=177

setup_file() {
	need_guest
	personality skylake
	STEPS=$(program capture-steps.c -static)
	export STEPS
	setup_daemon
}

teardown() {
	guest eval 'set_cpu 2 1 && reset_daemon'
}

teardown_file() {
	teardown_daemon
}

# set_cpu NUMBER 0|1
set_cpu() {
	echo "$2" >"/sys/devices/system/cpu/cpu$1/online"
}

step() {
	go
	wait_until has_said waiting $((++waits))
}

start_steps() {
	spawn "$STEPS" wait "$@" wait
	wait_until has_said waiting $((waits = 1))
}

finish_steps() {
	[[ $1 == full ]] || ptctl snapshot test
	ptctl stop test
	copy_traces
}

# take_cpu_away MODE [cgroup]: fib(10) runs on CPU 2, on CPU 1 while CPU 2 is offline, and on CPU 2 again.
take_cpu_away() {
	local target
	start_steps cpu=2 fib=10 wait cpu=1 fib=10 wait cpu=2 fib=10
	target=(--pid "$pid")
	if [[ ${2:-} ]]; then
		target=(--cgroup "/sys/fs/cgroup/hotplug.$pid")
		mkdir "${target[1]}"
		echo "$pid" >"${target[1]}/cgroup.procs"
	fi
	ptctl start test --source hw --mode "$1" --embed none "${target[@]}"
	step
	set_cpu 2 0
	step
	set_cpu 2 1
	step
	finish_steps "$1"
}

# assert_all_or_gap COUNT
assert_all_or_gap() {
	local calls gaps
	calls=$(calls_in 1.bin fib)
	gaps=$(gaps_in 1.bin)
	echo "$calls calls, and gaps $gaps"
	((calls == $1 * FIB_10_CALLS)) || [[ $calls -ge $FIB_10_CALLS && $gaps == *tracing-off* ]]
}

@test "a process is traced exactly while its CPU goes offline and comes back" {
	guest take_cpu_away full
	assert_equal "$(calls_in 1.bin fib) $(gaps_in 1.bin)" "$((3 * FIB_10_CALLS)) []"
}

# bats test_tags=full
@test "so it is in snapshot mode" {
	guest take_cpu_away snapshot
	assert_equal "$(calls_in 1.bin fib) $(gaps_in 1.bin)" "$((3 * FIB_10_CALLS)) []"
}

# bats test_tags=full
@test "a cgroup's trace has what ran on a CPU that came back, or a gap" {
	guest take_cpu_away full cgroup
	assert_all_or_gap 3
}

bring_cpu_in() {
	set_cpu 2 0
	start_steps cpu=1 fib=10 wait cpu=2 fib=10 cpu=1
	ptctl start test --source hw --mode full --embed none --pid "$pid"
	step
	set_cpu 2 1
	step
	finish_steps full
}

# bats test_tags=full
@test "a process's trace has what ran on a CPU that was offline at the start, or a gap" {
	guest bring_cpu_in
	assert_all_or_gap 2
}
