#!/usr/bin/env bats
# A guest with many CPUs, all of them busy.
# shellcheck disable=SC2154 # spawn sets pid
load rig
load daemon

setup_file() {
	personality busy
	MARKER=$(program rig/marker.c -static)
	export MARKER
	setup_daemon
}

teardown_file() {
	teardown_daemon
}

# mark_on CPU...
mark_on() {
	local cpu count=0
	taskset -apc 0 "$(<"$SCRATCH/ptd.pid")" >/dev/null
	taskset -pc 0 "$BASHPID" >/dev/null
	spawn ptctl exec test --source hw --size 16K --embed none --on call:trigger -- "$MARKER"
	wait_until has_said ready
	for cpu; do
		echo "$cpu" >&7
		wait_until spool_holds $((++count))
	done
	end_process "$pid"
	copy_traces
}

# bats test_tags=full
@test "what ran just before a trigger is kept on whichever CPU, though busy rings wrap while the CPUs are stopped" {
	local cpus marked cpu n=0
	cpus=$(guest nproc)
	marked=($((cpus - 1)) $((cpus / 2)) 1)
	guest mark_on "${marked[@]}"
	for cpu in "${marked[@]}"; do
		grep -aqF "marker $cpu." $((++n)).bin || fail "the marker on CPU $cpu is gone"
		(($(grep -aoE 'bystander [0-9]+\.' $n.bin | sort -u | wc -l) < cpus / 2))
	done
}
