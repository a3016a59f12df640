#!/usr/bin/env bats
# Cgroups and CPUs, sharing PT, privilege, budgets, and what ptctl doctor says of them.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

trace_cgroup() {
	local cgroup=/sys/fs/cgroup/capture-$BASHPID
	mkdir -p "$cgroup/inner"
	start_daemon
	start_target "$STEPS" wait thread=11 fork=12 release fib=13 join wait
	echo "$target" >"$cgroup/inner/cgroup.procs"
	ptctl start group --cgroup "$cgroup" --source hw --mode full -o trace.bin
	"$STEPS" other=10
	step_target
	record -- "$STEPS" 2>refusal.log && return 1
	ptctl stop group
}

# bats test_tags=full
@test "a cgroup is traced with those below it and nothing else, and shuts other tracers out" {
	personality skylake
	need_guest
	in_guest trace_cgroup
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 11 12 13
	assert_equal "$(calls trace.bin other)" 0
	grep -q 'in use by ptd (pid' refusal.log
}

trace_cpu() {
	taskset -pc 0,1 "$BASHPID" >/dev/null
	start_daemon
	start_target "$STEPS" cpu=3 wait fib=12 cpu=1 other=10 wait
	ptctl start three --cpu 3 --source hw --mode full --embed none -o trace.bin
	step_target
	ptctl stop three
}

# bats test_tags=full
@test "a CPU is traced, and no other" {
	personality skylake
	need_guest
	in_guest trace_cpu
	assert_fib_per_thread trace.bin 12
	assert_equal "$(calls trace.bin other)" 0
}

trace_twice() {
	start_daemon
	start_target "$STEPS" wait fib=10 wait
	ptctl start first --pid "$target" --source hw --mode full -o first.bin
	ptctl start second --pid "$target" --source hw 2>own.log && return 1
	record -- "$STEPS" fib=11
	ptctl doctor --json >doctor.json

	local socket=$PTD_SOCKET
	start_daemon second
	ptctl start third --pid "$target" --source hw 2>other.log && return 1
	step_target
	PTD_SOCKET=$socket ptctl stop first
}

@test "sessions on unrelated processes do not mix, and a traced target is refused with its owner's name" {
	personality skylake
	in_guest trace_twice
	assert_fib_per_thread first.bin 10
	assert_fib_per_thread trace.bin 11
	grep -q first own.log
	grep -q 'in use by .*ptd (pid' other.log
	jq -e '.checks[] | select(.name == "other_users") | .status == "warn"' doctor.json
	jq -e '.sources[0] == "hw" and (.checks[] | select(.name == "trial").status == "ok")' doctor.json
}

record_on_small_budget() {
	ulimit -l 64
	as_user ptctl record --source hw -o trace.bin "$@" -- "$STEPS" thread=11 release fib=12 join
}

@test "rings shrink to an ordinary user's budget on four CPUs" {
	personality skylake
	need_guest
	run -0 in_guest with_paranoid 2 record_on_small_budget
	assert_output --regexp 'the 4 rings were shrunk to 256 KiB each to fit the locked-memory budget'
	assert_fib_per_thread trace.bin 11 12
}

# bats test_tags=full
@test "a size that does not fit is refused with one that does" {
	personality skylake
	need_guest
	run -125 in_guest with_paranoid 2 record_on_small_budget --size 4M
	assert_output --partial 'use --size 256K'
	run -0 in_guest with_paranoid 2 record_on_small_budget --size 256K --mode snapshot
	run -125 in_guest record --size 4M --memory 8M -- "$STEPS"
	assert_output --partial 'use --size 2048K or raise --memory'
}

# bats test_tags=full
@test "at Debian's paranoid level, record and doctor both name it" {
	personality skylake
	need_guest
	run -125 in_guest with_paranoid 3 record_on_small_budget
	assert_output --partial 'kernel.perf_event_paranoid is 3'
	run -1 in_guest with_paranoid 3 as_user ptctl doctor
	assert_line --regexp '^fail +permission +kernel.perf_event_paranoid is 3'
}

# bats test_tags=full
@test "doctor knows whether ToPA interrupts arrive" {
	personality skid
	run -0 guest ptctl doctor
	assert_line --regexp '^ok +interrupts'
	personality lost-interrupts
	run -0 guest ptctl doctor
	assert_line --regexp '^warn +interrupts'
}

exec_setuid() {
	install -m 4755 -o user1 "$STEPS" privileged
	record -- "$STEPS" fib=10 exec=./privileged other=10
}

# bats test_tags=full
@test "tracing that the kernel ends at a setuid exec is reported" {
	personality skylake
	need_guest
	run -0 in_guest exec_setuid
	assert_output --regexp 'privileged.*the kernel ended tracing at its exec'
	assert_equal "$(calls trace.bin fib) $(calls trace.bin other)" "$(calls_of 10) 0"
}

# bats test_tags=full
@test "what Broadwell lacks is explained" {
	personality broadwell
	for term in cyc mtc psb_period=1 branch=0 pt=0; do
		run -125 in_guest record -e "intel_pt/$term/u" -- "$STEPS"
		assert_output --regexp "${term%=*}.*(lacks|must trace branches|needs pt|branch=0)"
	done
}
