#!/usr/bin/env bats
# ptctl doctor, on copies of /proc and /sys from machines that this one is not.
load common

put() {
	mkdir -p "$(dirname "machine/$1")"
	echo "$2" >"machine/$1"
}

cpu() {
	put proc/cpuinfo "$(printf 'vendor_id\t: %s\ncpu family\t: 6\nmodel\t\t: 94\nmodel name\t: Test\nflags\t\t: fpu %s' "$@")"
}

skylake() {
	local pmu=sys/bus/event_source/devices/intel_pt
	cpu GenuineIntel intel_pt
	put $pmu/type 8
	put $pmu/format/tsc config:10
	put $pmu/caps/mtc_periods 249
	put $pmu/caps/num_address_ranges 2
	put sys/devices/system/cpu/online 0-63
	put proc/sys/kernel/perf_event_paranoid 2
	put proc/sys/kernel/perf_event_mlock_kb 516
	put proc/self/limits 'Max locked memory         unlimited            unlimited            bytes'
}

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

@test "doctor's exit code and list of sources agree with sysfs on this machine" {
	[[ -d /sys/bus/event_source/devices/intel_pt ]] && skip "this machine has Intel PT: tests/rig examines it"
	run -1 ptctl doctor
	assert_line --regexp '^fail +pmu .*Intel PT'
	run -1 ptctl doctor --json
	jq -e '.version == 1 and (.sources | index("hw") | not) and (.sources | index("soft")) and .capabilities == {}' <<<"$output"
}

@test "doctor tells another vendor, a hypervisor, an old CPU and a kernel without the driver apart" {
	cpu AuthenticAMD hypervisor
	run -1 ptctl doctor --root machine
	assert_output --partial "not Intel's (AuthenticAMD)"
	cpu GenuineIntel hypervisor
	run -1 ptctl doctor --root machine
	assert_output --partial "hypervisor hides Intel PT"
	cpu GenuineIntel sse
	run -1 ptctl doctor --root machine
	assert_output --partial "Broadwell or later"
	cpu GenuineIntel intel_pt
	run -1 ptctl doctor --root machine
	assert_output --partial "CONFIG_PERF_EVENTS"
}

@test "doctor lists a working machine's capabilities" {
	skylake
	run -0 ptctl doctor --root machine
	assert_line --regexp '^  mtc_periods +0 3 6 9$'
	run -0 ptctl doctor --root machine --json
	jq -e '.sources[0] == "hw" and .capabilities.num_address_ranges == 2 and .cpu.online == 64' <<<"$output"
}

@test "Debian's paranoid level 3 shuts out CAP_PERFMON too, but not CAP_SYS_ADMIN" {
	skylake
	put proc/sys/kernel/perf_event_paranoid 3
	put proc/self/status $'CapEff:\t0000004000000000'
	run -1 ptctl doctor --root machine
	assert_line --regexp '^fail +permission .*sysctl kernel.perf_event_paranoid=2'
	put proc/self/status $'CapEff:\t0000000000200000'
	run -0 ptctl doctor --root machine
}

@test "doctor warns of a small budget and names another user of Intel PT" {
	skylake
	put proc/self/limits 'Max locked memory         65536                65536                bytes'
	put proc/42/comm $'perf\e[2J'
	put proc/42/maps '7f00-7f01 rw-s 00081000 00:0e 1057   anon_inode:[perf_event]'
	put proc/43/comm counter
	put proc/43/maps '7f00-7f01 rw-s 00000000 00:0e 1057   anon_inode:[perf_event]'
	run -0 ptctl doctor --root machine
	assert_line --regexp '^warn +memory .*32.3 MiB for 64 CPUs.*ulimit -l'
	assert_line --partial 'in use by perf\x1b[2J (pid 42):'
}

@test "doctor refuses a wrong flag, a stray word and a folder that is no machine" {
	run -2 ptctl doctor --jsno
	assert_output --partial "'--jsno'"
	run -2 ptctl doctor now
	run -2 ptctl doctor --root .
	assert_output --partial "proc/cpuinfo"
}
