# The kernel's flow, in constructed traces from kernel-flow.py, since no source here can trace a kernel. The oracles are
# the flow that each was written for, and perf script.
load common
load labelled

ENTER='entry_SYSCALL_64 e_call do_syscall_64'
PATCHED="_start reader $ENTER d_call module_read r_return d_again do_syscall_64 hook d_call bpf_prog_filter b_return
	d_again do_syscall_64 d_call module_read r_return d_again d_return e_return u_again u_return u_done"
SYSTEM_CALL='entry_SYSCALL_64;do_syscall_64'

setup_file() {
	cd "$BATS_FILE_TMPDIR" || return
	cp "$(program kernel-flow.S -nostdlib -static)" app
	cp "$(program kernel-flow.S -nostdlib -static -DKERNEL -Wl,-Ttext=0xffffffff81000000)" vmlinux
	python3 -B "$BATS_TEST_DIRNAME/kernel-flow.py"
}

setup() {
	cd "$BATS_FILE_TMPDIR" || return
}

# stacks ARGUMENT...: the stacks that ran, without their counts.
stacks() {
	ptdecode "$@" --format folded --verify --strict | sed -E 's/ [0-9]+$//; s/^app;//'
}

@test "a kernel with a module, a BPF program and a patch part-way gives perf's instructions" {
	local trace expected
	expected=$(perf_ips patched.data)
	for trace in patched.data patched.data/ patched.data/data early-bpf.data patched.bin; do
		assert_labels 'app vmlinux' "$PATCHED" "$trace" --strict
		assert_output "$expected"
	done
}

@test "patches go on top of --elf vmlinux" {
	assert_labels 'app vmlinux' "$PATCHED" no-code.data --elf vmlinux --strict
}

@test "--pack takes the kernel's code and names along" {
	ptdecode patched.data --pack -o packed.data
	assert_labels 'app vmlinux' "$PATCHED" packed.data --strict
	assert_equal "$(stacks packed.data)" "$(stacks patched.data)"
}

@test "--extract writes the kernel and the module that a trace embeds" {
	ptdecode patched.bin --extract "$BATS_TEST_TMPDIR"
	nm "$BATS_TEST_TMPDIR/[kernel.kallsyms]_text" | grep -q ' do_syscall_64$'
	nm "$BATS_TEST_TMPDIR/[reader]" | grep -q ' module_read$'
}

@test "kernel functions are named from kallsyms, from embedded files and from KSYMBOL" {
	local trace
	for trace in patched.data patched.bin; do
		run -0 stacks "$trace"
		assert_line "_start;reader;$SYSTEM_CALL;hook"
		assert_line "_start;reader;$SYSTEM_CALL;module_read"
		assert_line "_start;reader;$SYSTEM_CALL;bpf_prog_filter"
	done
}

@test "a BPF program that is newer than the copy of kcore is a gap" {
	run -0 ptdecode late-bpf.data --format stats --json
	assert_output --regexp '"cause": ?"missing-code"'
	assert_output --partial '[bpf]'
}

@test "a thread switch with no timing packet is found at __switch_to, by the fast engine" {
	run -0 ptdecode unbroken.data --format ips --verify --strict
	assert_output "$(perf_ips unbroken.data)"
	local switches
	switches=$(ptdecode unbroken.data --format insns --json | jq -r '"\(.tid) \(.function)"' | uniq -w2)
	assert_equal "$switches" $'10 _start\n11 __switch_to\n10 __switch_to'
	assert_equal "$(ptdecode unbroken.data --format stats --json | jq .libipt_segments)" 0
}

@test "a system call is part of its thread's stack across a switch, whether or not tracing stops there" {
	local trace
	for trace in unbroken.data stopped.data; do
		run -0 stacks "$trace" --tid 10
		assert_line "_start;reader;$SYSTEM_CALL;sys_yield;__schedule;sched_out;write_msr"
		assert_line --regexp "^_start;reader;$SYSTEM_CALL;sys_yield;__schedule;.*sched_in"
		refute_line --regexp '^[^_]|guessed|writer'
		run -0 --separate-stderr ptdecode "$trace" --format latency --json --tid 10
		assert_equal "$(jq -c '[.functions[] | select(.name | test("^(reader|sys_yield)$")) | .timed_calls]' <<<"$output")" '[1,1]'
	done
}

@test "a thread that is found in the kernel leaves its frames there" {
	run -0 stacks unbroken.data --tid 11
	assert_line --regexp "clone;writer;$SYSTEM_CALL;sys_yield;__schedule$"
	assert_line --regexp 'clone;asm_timer_interrupt;hook$'
	refute_line --regexp 'entry_SYSCALL_64;.*(writer|clone)'
}

@test "a signal handler stands on the program's frames, and not on the kernel's" {
	run -0 stacks signalled.data
	assert_line '_start;reader;on_signal'
	assert_line "_start;reader;__restore_rt;$SYSTEM_CALL;hook"
	assert_equal "$(ptdecode signalled.data --format folded | grep -E '^(app;)?_start(;reader)? ' | awk '{ print $2 }' | xargs)" '2 3'
}

@test "where only the kernel is traced, each system call has a stack of its own" {
	run -0 stacks kernel-only.data
	assert_line "$SYSTEM_CALL;module_read"
	refute_line --regexp 'entry_SYSCALL_64.*entry_SYSCALL_64'
}
