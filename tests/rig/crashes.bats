#!/usr/bin/env bats
# The crash trigger on the hw source: the BPF watcher, and the AUX sample taken at the fault.
# shellcheck disable=SC2154 # spawn sets pid
load rig
load daemon

setup_file() {
	personality skylake
	CRASHES=$(program rig/crashes.c -static)
	export CRASHES
	setup_daemon
}

teardown() {
	guest reset_daemon
}

teardown_file() {
	teardown_daemon
}

# exec_and_collect CAPTURE-OPTION... -- COMMAND...
exec_and_collect() {
	ptctl exec test --source hw "$@" || true
	collect_traces 1
}

@test "a thread that wipes its stack and returns to address 0 is traced back to the function" {
	guest exec_and_collect -- "$CRASHES" wiped-stack
	assert_equal "$(crash_of 1.bin '"\(.signal) \(.culprit) \(.tid != .pid)"')" "SIGSEGV wipe_stack true"
}

lose_a_worker() {
	spawn "$CRASHES" worker
	wait_until has_said ready
	ptctl start test --pid "$pid" --source hw --size 64K >&2
	go
	wait_until has_said lost
	ptctl status test --json >status.json
	collect_traces 1
	kill -0 "$pid"
	grep lost "$SCRATCH/output"
}

# bats test_tags=full
@test "one of 100 preforked workers is traced back to its fault, and the master lives on" {
	run -0 --separate-stderr guest lose_a_worker
	assert_trace_count 1
	assert_equal "$(crash_of 1.bin '"lost \(.pid) in \(.culprit)"')" "$output in write_to_nowhere"
	assert_equal "$(jq -r '.sessions[0] | "\(.state) \(.processes)"' status.json)" "tracing 100"
}

# crash_unattended RING-SIZE HOW BYTES
crash_unattended() {
	# A real-time task is not switched out, which would end the kernel's pause.
	attach "--size $1" chrt --fifo 1 taskset -c 1 "$CRASHES" "${@:2}"
	go_while_daemon_sleeps
	collect_traces 1
}

@test "the fault is kept though its handler runs for ten rings' worth before ptd wakes" {
	guest crash_unattended 16K long-handler $((10 * 16384))
	assert_equal "$(crash_of 1.bin '"\(.signal) \(.culprit)"')" "SIGSEGV write_to_nowhere"
	assert_equal "$(calls_in 1.bin write_to_nowhere)" 1
}

# bats test_tags=full
@test "the fault is kept though a neighbour on its CPU overwrites the ring before ptd wakes" {
	guest crash_unattended 16K neighbour $((3 * 16384))
	assert_equal "$(crash_of 1.bin '"\(.signal) \(.culprit)"')" "SIGSEGV write_to_nowhere"
	assert_equal "$(calls_in 1.bin write_to_nowhere)" 1
}

# bats test_tags=full, newest
@test "aux_pause keeps more of the history from a crash handler than a sample could hold" {
	guest grep -q aux_pause /sys/kernel/btf/vmlinux || skip "this kernel has no aux_pause"
	guest crash_unattended 256K long-history 300000
	assert_equal "$(crash_of 1.bin .culprit)" write_to_nowhere
	assert_equal "$(calls_in 1.bin long_before)" 1
}

survive_then_crash() {
	ptctl exec test --source hw -- "$CRASHES" survive
	spawn ptctl exec test -- "$CRASHES" survive-then-crash
	wait_until is_reading_input "$pid"
	ptctl status test >&2 # so ptd has seen the first fault
	go
	collect_traces 1
}

@test "a fault that the program survives is no crash, and does not hide the one that follows" {
	guest survive_then_crash
	assert_trace_count 1
	assert_equal "$(crash_of 1.bin '"\(.signal) \(.culprit)"')" "SIGFPE divide_by_zero"
}

end_by_signals() {
	local signal
	for signal in TERM KILL; do
		spawn ptctl exec test --source hw -- "$CRASHES" when-told
		wait_until is_reading_input "$pid"
		kill -s $signal "$pid"
		wait "$pid" || true
	done
	collect_traces 1
}

@test "SIGKILL is a crash, and SIGTERM is not" {
	guest end_by_signals
	assert_trace_count 1
	assert_equal "$(crash_of 1.bin '"\(.signal) \(.stack | index("crash_when_told") != null)"')" "SIGKILL true"
}

outgrow_cgroup() {
	local cgroup=/sys/fs/cgroup/hog.$BASHPID
	mkdir $cgroup
	echo 8M >$cgroup/memory.max
	spawn "$CRASHES" hog
	wait_until is_reading_input "$pid"
	echo "$pid" >$cgroup/cgroup.procs
	ptctl start test --cgroup $cgroup --source hw
	go
	collect_traces 1
	grep -qx 'oom_kill 1' $cgroup/memory.events
}

# bats test_tags=full
@test "an OOM kill in a traced cgroup is a crash" {
	need_guest
	guest outgrow_cgroup
	assert_equal "$(crash_of 1.bin .signal)" SIGKILL
	assert_equal "$(gaps_in 1.bin)" '[]'
	(($(calls_in 1.bin read) > 4))
}

# The program exists only in its own mount namespace, and there it is replaced while it runs.
replace_and_crash() {
	local folder=$SCRATCH/container app
	mkdir -p "$folder"
	# Real-time, since a switch between the fault and the end would leave the kernel's pause as a gap.
	# shellcheck disable=SC2016 # expanded by the inner shell
	spawn chrt --fifo 1 unshare --mount \
		bash -c 'mount -t tmpfs none "$1" && cp "$2" "$1/app" && exec "$1/app" when-told' - "$folder" "$CRASHES"
	wait_until is_reading_input "$pid"
	app=/proc/$pid/root$folder/app
	rm "$app"
	cp /bin/true "$app"
	ptctl start test --pid "$pid" --source hw
	go_while_daemon_sleeps
	collect_traces 1
}

@test "a program that exists only in a container, and was upgraded there, still decodes" {
	guest replace_and_crash
	assert_equal "$(crash_of 1.bin .culprit)" write_to_nowhere
	assert_equal "$(gaps_in 1.bin)" '[]'
}

fail_and_succeed() {
	ptctl exec test --source hw --on fail -- "$CRASHES" survive
	exec_and_collect -- "$CRASHES" unknown-way
}

# bats test_tags=full
@test "fail fires for a non-zero exit alone" {
	guest fail_and_succeed
	assert_trace_count 1
	run -0 ptdecode 1.bin
	assert_output --partial 'exited with code 2'
}

without_bpf() {
	local paranoid=/proc/sys/kernel/perf_event_paranoid before
	before=$(<$paranoid)
	echo 2 >$paranoid
	cd "$(mktemp -d)" && chmod 777 .
	setpriv --reuid user1 --regid user1 --clear-groups env -u PTD_SOCKET ptctl record --source hw --no-report \
		--mode snapshot -o trace.bin "$@" || echo "status $?"
	echo "$before" >$paranoid
	[[ ! -e trace.bin ]] || cp trace.bin "$OLDPWD"
}

# bats test_tags=full
@test "without BPF the exit status still triggers, and call: is refused with the cause" {
	need_guest
	run -0 guest without_bpf --on crash -- "$CRASHES" at-once
	assert_line 'status 139'
	assert_line --regexp 'only a crash of the first process.*CAP_BPF'
	assert_equal "$(crash_of trace.bin '"\(.signal) \(.culprit)"')" "SIGSEGV write_to_nowhere"
	run -0 guest without_bpf --on call:survive -- "$CRASHES" survive
	assert_line 'status 125'
	assert_line --regexp 'call: and slow: cannot work.*CAP_BPF'
}

# Prints ptd's descriptors, its own memory in KiB, and how often it has been switched out.
measure_daemon() {
	local process fds
	process=/proc/$(<"$SCRATCH/ptd.pid")
	fds=("$process"/fd/*)
	awk -v fds=${#fds[@]} '/^Rss(Anon|File)/ { memory += $2 } /ctxt_switches/ { switches += $2 }
		END { print fds, memory, switches }' "$process/status"
}

cycle_sessions() {
	local cycle
	spawn "$CRASHES" when-told
	wait_until is_reading_input "$pid"
	for cycle in {1..12}; do
		ptctl start test --pid "$pid" --source hw --size 64K --embed none --on crash --on slow:step:1s
		ptctl snapshot test -o /dev/null
		ptctl stop test
		((cycle % 6)) || measure_daemon >"cycle$cycle"
	done
}

# bats test_tags=full
@test "sessions with every kernel trigger leave no descriptor or memory behind" {
	guest cycle_sessions
	read -r fds memory _ <cycle6
	read -r later_fds later_memory _ <cycle12
	((later_fds <= fds + 1 && later_memory < memory + 1024)) # the last client may not have been closed yet
}
