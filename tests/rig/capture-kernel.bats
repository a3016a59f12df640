#!/usr/bin/env bats
# Recording the kernel's code and its changes. The model steps no kernel code, so its packets are fed.
# shellcheck disable=SC2154 # capture.bash sets target and daemon
load rig
load capture

# Turning on scheduler statistics flips a static key, which patches the kernel's text.
patch_kernel() {
	echo "$1" >/proc/sys/kernel/sched_schedstats
}

address_of() {
	awk -v name="$1" '$3 ~ name { print $1 }' kallsyms.log
}

# pretend_to_run SYMBOL-REGEX
pretend_to_run() {
	address_of "$1" >&"$to_target"
	await_target
}

# change_kernel PTCTL-OPTION...
change_kernel() {
	start_daemon
	start_target "$KERNEL_PACKETS"
	patch_kernel 0
	/busybox rmmod pt_spare 2>/dev/null || true
	ptctl start kernel --pid "$target" --source hw -e intel_pt//uk "$@" 2>start.log
	/busybox insmod /pt_spare.ko
	patch_kernel 1
	# A call: trigger loads a BPF program.
	ptctl exec other --source hw --size 16K --embed none --on call:fib -- "$STEPS" fib=1 2>other.log
	grep -E ' (_text|sys_ni_syscall|spare_function)\b|bpf_prog_.*_on_entry' /proc/kallsyms >kallsyms.log
	pretend_to_run sys_ni_syscall
	pretend_to_run spare_function
	echo 1 >/sys/module/pt_spare/parameters/patch
	pretend_to_run spare_function
	pretend_to_run _on_entry
	(($#)) || ptctl snapshot kernel -o trace.bin
	ptctl stop kernel
	patch_kernel 0
}

# image_with SYMBOL: the extracted file that has it.
image_with() {
	find code -type f -exec nm -A {} + 2>/dev/null | sed -n "s/:[0-9a-f]* T $1\$//p"
}

# bytes_at FILE ADDRESS COUNT
bytes_at() {
	local start
	start=$(readelf -lW "$1" | awk '$1 == "LOAD" { print $3 }')
	od -An -tx1 -j $((4096 + 0x$2 - start)) -N "$3" "$1" | xargs
}

assert_kernel_is_recorded() {
	personality feed
	KERNEL_PACKETS=$(program rig/kernel-packets.c -static)
	export KERNEL_PACKETS
	in_guest change_kernel "$@"
	assert_equal "$(<start.log)" ''
	ptdecode trace.bin --format insns --json --verify --strict >insns.json
	assert_regex "$(jq -r '.function // empty' insns.json | uniq | xargs)" \
		'^sys_ni_syscall spare_function spare_before spare_function spare_after bpf_prog_[0-9a-f]+_on_entry'

	perf_script trace.bin --itrace=e --show-mmap-events --show-text-poke-events --show-bpf-events >records
	grep -E "@ 0x$(address_of '^_text$') .*\[kernel.kallsyms\]_text" records
	grep -F '[pt_model]' records
	grep -F '[pt_spare]' records
	grep -E "PERF_RECORD_KSYMBOL addr $(address_of _on_entry) .*_on_entry" records

	# Where the kernel patched itself, the image has the bytes from before.
	local address old
	ptdecode trace.bin --extract code
	read -r address old < <(awk '/TEXT_POKE ffffffff81/ && !seen++ { for (i = 1; $i !~ /TEXT_POKE/; i++); printf "%s", $(i + 1) }
		seen && sub(/.*Old bytes:/, "") { print; exit }' records)
	assert_regex "$old" '^[0-9a-f]{2} '
	assert_equal "$(bytes_at "$(image_with do_syscall_64)" "$address" "$(wc -w <<<"$old")")" "$old"
}

# bats test_tags=full
@test "a snapshot has the kernel's code, a module that was loaded later, a BPF program and a patch" {
	assert_kernel_is_recorded
}

# bats test_tags=full
@test "a full-mode trace has them too" {
	assert_kernel_is_recorded --mode full -o trace.bin
}

# With ptd stopped, turning ftrace on patches far more than a ring of records holds.
flood_with_patches() {
	start_daemon
	start_target "$STEPS" wait fib=10 wait
	ptctl start kernel --pid "$target" --source hw -e intel_pt//uk --embed none
	step_target
	kill -STOP "$daemon"
	taskset -pc 1 "$BASHPID" >/dev/null
	echo 'tcp_* inet* ip* udp* xfrm* acpi_* pci_*' >/sys/kernel/tracing/set_ftrace_filter
	echo function >/sys/kernel/tracing/current_tracer
	echo nop >/sys/kernel/tracing/current_tracer
	echo >/sys/kernel/tracing/set_ftrace_filter
	kill -CONT "$daemon"
	ptctl snapshot kernel -o trace.bin
}

# bats test_tags=full
@test "when records of patches are lost, the trace says so and has the code anew" {
	personality skylake
	need_guest
	in_guest flood_with_patches
	run -0 ptdecode trace.bin --format stats
	assert_output --partial 'lost sideband records'
	assert_equal "$(perf_script trace.bin --itrace=e --show-mmap-events | grep -cF '[kernel.kallsyms]_text')" 2
}

trace_kernel_as_user() {
	with_paranoid 2 as_user ptctl record --source hw -e intel_pt//k -o refused.bin -- "$STEPS" 2>refusal.log && return 1
	with_paranoid 0 as_user ptctl record --source hw -e intel_pt//uk -o trace.bin -- "$STEPS" fib=10 2>record.log
}

# bats test_tags=full
@test "an ordinary user traces the kernel only where it allows that, and gets none of its code" {
	personality skylake
	need_guest
	in_guest trace_kernel_as_user
	grep -E 'only root may trace the kernel|tracing the kernel needs CAP_PERFMON' refusal.log
	grep "the kernel's code is not embedded, since /proc/kcore cannot be read" record.log
	assert_fib_per_thread trace.bin 10
	ptdecode trace.bin --extract code
	assert_equal "$(image_with do_syscall_64)" ''
}
