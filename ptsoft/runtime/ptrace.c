/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/ptrace.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/signals.h"
#include "ptsoft/runtime/system_call.h"

#define EACH_REGISTER(DO)                                                                                         \
	DO(r8), DO(r9), DO(r10), DO(r11), DO(r12), DO(r13), DO(r14), DO(r15), DO(rdi), DO(rsi), DO(rbp), DO(rbx), \
		DO(rdx), DO(rax), DO(rcx), DO(rsp), DO(rip)

static bool is_own_address(const struct thread *thread, uint64_t address)
{
	return address >= (uint64_t)thread_signal_stack(thread).ss_sp && address <= (uint64_t)thread->state.stack;
}

/* The caller has asked for the thread to stop, and it has been left where the program's state is known. */
static void show_programs_registers(const struct thread *traced, struct user_regs_struct *seen)
{
	struct registers registers = traced->state.registers;
	if (!is_own_address(traced, seen->rsp) && !traced->in_system_call) {
#define TAKE_SEEN(name) registers.name = seen->name
		EACH_REGISTER(TAKE_SEEN);
		if (!recover_registers(traced, false, &registers))
			registers.r11 = traced->state.registers.r11;
	}
#define SHOW(name) seen->name = registers.name
	EACH_REGISTER(SHOW);
}

static const struct thread *find_thread(int tid)
{
	const struct thread *thread = threads;
	while (thread && thread->tid != tid)
		thread = thread->next;
	return thread;
}

long emulate_ptrace(struct thread *thread)
{
	const struct registers *call = &thread->state.registers;
	long r = pass_system_call(thread, call);
	struct iovec set = { (void *)call->r10, sizeof(struct user_regs_struct) };
	struct user_regs_struct seen;
	if (r < 0 || !(call->rdi == PTRACE_GETREGS || (call->rdi == PTRACE_GETREGSET && call->rdx == NT_PRSTATUS &&
						       user_read(&set, call->r10, sizeof(set)))))
		return r;
	runtime_lock(thread);
	const struct thread *traced = find_thread(call->rsi);
	if (traced && set.iov_len == sizeof(seen) && user_read(&seen, (uint64_t)set.iov_base, sizeof(seen))) {
		show_programs_registers(traced, &seen);
		user_write((uint64_t)set.iov_base, &seen, sizeof(seen));
	}
	runtime_unlock(thread);
	return r;
}
