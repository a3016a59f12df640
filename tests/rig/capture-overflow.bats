#!/usr/bin/env bats
# Full mode, byte for byte, with a counter pattern in place of trace.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

# assert_pattern JQ-CONDITION
assert_pattern() {
	run -0 "$(program capture-pattern.c)" <trace.bin
	jq -e "$1" <<<"$output" || fail "$output"
}

# bats test_tags=full
@test "64 MiB pass through a 4 MiB ring with no byte lost or repeated" {
	personality feed
	in_guest record --size 4M --embed none -- "$STEPS" cpu=1 pace=trace.bin feed=64
	assert_pattern '.bytes == 64 * 1024 * 1024 and .gaps == 0 and .jumps == 0 and .repeats == 0'
	rm trace.bin
}

is_stopped() {
	grep -q '^State:.T' "/proc/$1/status"
}

overflow_while_stopped() {
	start_daemon
	start_target "$STEPS" "cpu=$1" wait flood=1 wait
	taskset -apc 2,3 "$daemon" >/dev/null
	ptctl start flood --pid "$target" --source hw --mode full --size 1M --embed none -o trace.bin
	kill -STOP "$daemon"
	wait_until is_stopped "$daemon"
	step_target
	kill -CONT "$daemon"
	await_target
	ptctl stop flood
}

assert_recovers_on_cpu() {
	in_guest overflow_while_stopped "$1"
	assert_pattern '.bytes >= 2 * 1024 * 1024 and .jumps >= 1 and .unreported_jumps == 0 and .repeats == 0'
}

# bats test_tags=full
@test "tracing resumes on CPU 0 after ptd was stopped, and the loss is a gap" {
	personality feed
	assert_recovers_on_cpu 0
}

@test "tracing resumes on CPU 1 after ptd was stopped, and the loss is a gap" {
	personality feed
	assert_recovers_on_cpu 1
}

is_larger() {
	(($(stat -c %s "$1") > $2))
}

# The parent is scheduled while its child has the ring full, which leaves the kernel a disable to spring later.
overflow_family() {
	start_daemon
	start_target "$STEPS" cpu=1 wait fork=16 release join wait sleeps=3 spin wait
	ptctl start family --pid "$target" --source hw --mode full --size 16K -e intel_pt/noretcomp/u --embed none -o trace.bin
	kill -STOP "$daemon"
	wait_until is_stopped "$daemon"
	step_target
	kill -CONT "$daemon"
	wait_until is_larger trace.bin 16384
	local size
	size=$(stat -c %s trace.bin)
	step_target
	wait_until is_larger trace.bin $((size + 16384))
	kill -USR1 "$target"
	await_target
	ptctl stop family
}

# bats test_tags=full
@test "a task that the kernel silently switches off after an overflow is traced again, with a gap" {
	personality skylake
	need_guest
	in_guest overflow_family
	assert_equal "$(stats trace.bin '[.gaps[].cause] | unique | join(" ")')" 'ring-full tracing-off'
	(($(calls trace.bin other) > 0))
}

fill_while_stopped() {
	start_daemon
	start_target "$STEPS" cpu=1 wait fib=17 wait
	ptctl start fill --pid "$target" --source hw --mode full --size 16K -e intel_pt/noretcomp/u -o trace.bin
	kill -STOP "$daemon"
	wait_until is_stopped "$daemon"
	step_target
	kill -CONT "$daemon"
	ptctl stop fill
}

# bats test_tags=full
@test "a ring that fills to its last byte, of which the kernel says nothing, is a gap" {
	personality single-entry
	need_guest
	in_guest fill_while_stopped
	assert_gaps trace.bin ring-full
}
