/* SPDX-License-Identifier: MIT */
/* The program's system calls. All go to the kernel as they are, but for those that would reach the runtime itself. */
#pragma once

#include "ptsoft/runtime/thread.h"

/* For the SYSCALL instruction at the thread's rip. */
void run_system_call(struct thread *thread, uint64_t next_ip);

/* For a call that may block. It may return CALL_NOT_ENTERED or CALL_RESTARTED. */
long pass_system_call(struct thread *thread, const struct registers *call);

/* The same, with even faults really blocked if the program blocks them. */
long pass_with_true_mask(struct thread *thread, const struct registers *call);

/* For a call that no signal interrupts. */
static inline long make_system_call(const struct registers *call)
{
	return SYSCALL(call->rax, call->rdi, call->rsi, call->rdx, call->r10, call->r8, call->r9);
}

/* ---- clone.c ---- */

/* For clone, clone3, fork and vfork. In a child of fork it returns too. */
long emulate_clone(struct thread *thread);

/* ---- exec.c ---- */

/* For execve and execveat. */
long emulate_exec(struct thread *thread);
