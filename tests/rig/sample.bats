#!/usr/bin/env bats
# What the sample source needs privilege for: BPF's triggers, cgroups, CPUs and the kernel. See also tests/cli.
# shellcheck disable=SC2154 # spawn sets pid
load rig
load daemon

setup_file() {
	personality skylake
	need_guest
	SHARES=$(program sample-shares.c -O0 -static)
	export SHARES
	setup_daemon
}

teardown() {
	guest reset_daemon
}

teardown_file() {
	teardown_daemon
}

faults_in() {
	ptdecode "$1" --json | jq '[.functions[] | select(.name == "touch_pages").samples] | add // 0'
}

# sample_steps TARGET-AND-OPTION...: samples each page fault of the spawned program's next step.
sample_steps() {
	ptctl start test --source sample --embed none -e page-faults/period=1/ "$@"
	go
	wait_until has_said 'done'
}

spawn_shares() {
	spawn "$SHARES" 50 faults converse "$@"
	wait_until is_reading_input "$pid"
}

crash_when_attached() {
	spawn_shares
	sample_steps --pid "$pid"
	kill -SEGV "$pid"
	collect_traces 1
}

# bats test_tags=full
@test "the crash of a sampled process leaves a snapshot, and a fault names its line" {
	guest crash_when_attached
	assert_equal "$(crash_of 1.bin .signal) $(faults_in 1.bin)" 'SIGSEGV 50'
	run -139 guest ptctl record --source sample --embed none --mode snapshot --on crash -o trace.bin -- \
		"$SHARES" 0 crash
	assert_equal "$(crash_of trace.bin '"\(.culprit) \(.address)"')" 'crash 0x0'
}

# bats test_tags=full
@test "call: and slow: save the samples that led to them" {
	local trigger
	for trigger in call:finish slow:work_together:1us; do
		guest ptctl record --source sample --embed none -e page-faults/period=1/ --mode snapshot \
			--on $trigger -o trace.bin -- "$SHARES" 2000 faults finish
		assert_equal "$(ptdecode trace.bin --json | jq -r .trigger) $(faults_in trace.bin)" "$trigger 2000"
		rm trace.bin
	done
}

sample_cgroup() {
	local cgroup=/sys/fs/cgroup/sample-$BASHPID
	# Until some controller is handed down, the kernel gives no cgroup the implicit perf_event one.
	echo +pids >/sys/fs/cgroup/cgroup.subtree_control
	mkdir "$cgroup"
	spawn_shares fork
	echo "$pid" >"$cgroup/cgroup.procs"
	sample_steps --cgroup "$cgroup" --mode full
	"$SHARES" 7 faults
	ptctl stop test
	copy_traces
}

sample_cpu() {
	taskset -pc 0,1 "$BASHPID" >/dev/null
	spawn_shares
	taskset -pc 3 "$pid" >/dev/null
	sample_steps --cpu 3
	"$SHARES" 7 faults
	ptctl snapshot test
	copy_traces
}

# bats test_tags=full
@test "a cgroup is sampled, and nothing else" {
	guest sample_cgroup
	assert_equal "$(faults_in 1.bin)" 100
}

# bats test_tags=full
@test "a CPU is sampled, and no other" {
	guest sample_cpu
	assert_equal "$(faults_in 1.bin)" 50
}

# bats test_tags=full
@test "root's samples of the kernel are labelled, and keep their callers in the program" {
	guest ptctl record --source sample --embed none -e cpu-clock:uk -o trace.bin -- "$SHARES" 10000 faults
	ptdecode trace.bin --format folded | grep -E ';work;touch_pages;\[kernel.kallsyms]'
}
