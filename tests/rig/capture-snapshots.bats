#!/usr/bin/env bats
# Snapshot mode, and moments with tracing off.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

snapshot_twice() {
	start_daemon
	start_target "$STEPS" cpu=1 wait fib=10 wait other=16 fib=11 wait
	ptctl start twice --pid "$target" --source hw --size 16K -e intel_pt/noretcomp/u
	step_target
	ptctl snapshot twice -o young.bin
	step_target
	ptctl snapshot twice -o wrapped.bin
	ptctl snapshot twice -o again.bin
}

@test "a snapshot holds all of a young ring, and the newest of a wrapped one, as often as it is taken" {
	personality skylake
	need_guest
	in_guest snapshot_twice
	assert_no_gaps young.bin
	assert_fib_per_thread young.bin 10
	assert_no_gaps wrapped.bin
	assert_equal "$(calls wrapped.bin fib)" "$(calls_of 11)"
	(($(calls wrapped.bin other) > 0 && $(calls wrapped.bin other) < $(calls_of 16)))
	assert_equal "$(ptdecode again.bin --format ips | cksum)" "$(ptdecode wrapped.bin --format ips | cksum)"
	assert_perf_counts_the_same young.bin
}

# The kernel takes the CPU from a real-time task for a twentieth of each second. A snapshot in that time loses nothing
# and leaves no gap, so there are several.
snapshot_while_spinning() {
	taskset -pc 2,3 "$BASHPID" >/dev/null
	start_daemon
	start_target "$STEPS" cpu=1 spin fib=10 wait
	chrt -fp 1 "$target"
	ptctl start spinning --pid "$target" --source hw
	ptctl snapshot spinning -o first.bin
	for _ in 1 2 3; do
		ptctl snapshot spinning -o /dev/null
	done
	kill -USR1 "$target"
	await_target
	ptctl snapshot spinning -o second.bin
}

# bats test_tags=full
@test "a thread that is never switched out is traced at once, and a snapshot of it leaves a gap in the next" {
	personality skylake
	need_guest
	in_guest snapshot_while_spinning
	assert_no_gaps first.bin
	(($(calls first.bin other) > 0))
	assert_gaps second.bin tracing-off
	assert_equal "$(calls second.bin fib)" "$(calls_of 10)"
}

pause_and_resume() {
	start_daemon
	start_target "$STEPS" cpu=1 wait fib=10 wait other=10 wait fib=12 wait
	ptctl start paused --pid "$target" --source hw "$@"
	step_target
	ptctl pause paused
	step_target
	ptctl resume paused
	step_target
	(($#)) || ptctl snapshot paused -o trace.bin
	ptctl stop paused
}

assert_pause_is_a_gap() {
	personality skylake
	in_guest pause_and_resume "$@"
	assert_gaps trace.bin tracing-off
	assert_equal "$(calls trace.bin fib) $(calls trace.bin other)" "$(($(calls_of 10) + $(calls_of 12))) 0"
}

# bats test_tags=full
@test "a pause is a gap in full mode, and nothing around it is lost" {
	assert_pause_is_a_gap --mode full -o trace.bin
}

# bats test_tags=full
@test "a pause is a gap in snapshot mode too" {
	assert_pause_is_a_gap
}

resident_kib() {
	awk '$1 == "RssAnon:" { print $2 }' "/proc/$1/status"
}

switch_without_end() {
	start_daemon
	start_target "$STEPS" cpu=1 wait sleeps=100 wait sleeps=1500 fib=10 wait
	ptctl start busy --pid "$target" --source hw --size 16K
	step_target
	local before
	before=$(resident_kib "$daemon")
	step_target
	echo "{\"growth\": $(($(resident_kib "$daemon") - before))}" >memory.json
	ptctl snapshot busy -o trace.bin
}

# bats test_tags=full
@test "switch records stay bounded, and the newest still split the trace" {
	personality skylake
	in_guest switch_without_end
	jq -e '.growth < 64' memory.json
	(($(perf_script trace.bin --itrace=e --show-switch-events | grep -c PERF_RECORD_SWITCH) < 2000))
	assert_no_gaps trace.bin
	assert_fib_per_thread trace.bin 10
}

# bats test_tags=full
@test "single-entry ToPA takes snapshots, and explains a ring that is too large" {
	personality single-entry
	in_guest record --mode snapshot -- "$STEPS" fib=12
	assert_fib_per_thread trace.bin 12
	run -125 in_guest record --mode snapshot --size 16M -- "$STEPS"
	assert_output --partial "single-entry ToPA"
}
