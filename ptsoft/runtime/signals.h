/* SPDX-License-Identifier: MIT */
/*
 * The kernel gives every signal that matters to the runtime's handler (handler.c), on a stack of the runtime's. That
 * keeps the signal, and takes the thread to the dispatcher with the program's exact state. From there the signal is
 * delivered as the kernel would have (deliver.c). The program's actions, mask and signal stack exist only in the
 * runtime (actions.c).
 */
#pragma once

#include "base/signals.h"
#include "ptsoft/runtime/thread.h"

/* These are never really blocked or ignored: the runtime needs two of them, and must hear of every fault. */
#define FAULT_SIGNALS \
	(SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV))
#define UNBLOCKABLE_SIGNALS (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))
#define HARMLESS_SIGNALS (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))
#define STOP_SIGNALS (SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

#define STACK_AUTODISARMS (1U << 31)

/* The kernel's ucontext ends with a mask of 64 bits, where libc's goes on. */
#define CONTEXT_SIZE (offsetof(ucontext_t, uc_sigmask) + sizeof(uint64_t))

enum {
	HANDLER_DEFAULT,
	HANDLER_IGNORE,
	ACTION_HAS_RESTORER = 0x04000000,
	TRAP_FLAG = 1 << 8,
	ALIGNMENT_FLAG = 1 << 18,
};

static inline uint64_t *context_mask(ucontext_t *context)
{
	return (uint64_t *)&context->uc_sigmask;
}

static inline void set_real_mask(uint64_t mask)
{
	SYSCALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

/* ---- actions.c ---- */

/* Takes over the actions and the mask that an exec has left. */
void signals_start(struct thread *thread);

/* Has the kernel act on that signal as process->actions need. */
void signal_install(const struct process *process, int signal);

/* Gives the kernel the program's own actions for these signals. */
void signals_uninstall(const struct process *process, uint64_t signals);

uint64_t signals_real_mask(const struct thread *thread);
void signals_set_mask(struct thread *thread, uint64_t mask);

/* As sigaltstack() at that stack pointer. */
long signals_set_stack(struct thread *thread, stack_t stack, uint64_t stack_pointer);
bool signals_is_on_stack(const struct thread *thread, uint64_t stack_pointer);

long emulate_sigaction(struct thread *thread);
long emulate_sigprocmask(struct thread *thread);
long emulate_sigaltstack(struct thread *thread);

/* ---- handler.c ---- */

/* Calls `function` inside a signal handler, where the kernel has saved the program's vector registers. */
void with_signal_frame(struct thread *thread, void (*function)(struct thread_state *, ucontext_t *, void *),
		       void *argument);

/* Makes a signal pending in the kernel again. */
void signal_requeue(const struct thread *thread, const siginfo_t *info);

/* Fills in the registers that translated code keeps elsewhere. False unless `pc` is before one of the program's. */
bool recover_registers(const struct thread *thread, bool at_fault, struct registers *registers);

/* ---- deliver.c ---- */

/* For a fault that the runtime has found itself, at the program's rip. */
void signal_raise_fault(struct thread *thread, struct kept_signal fault);

/* Notices that the thread has left the handlers of faults, by returning or by a longjmp. */
void signals_note_stack(struct thread *thread);

/* For ptd: the blocked signals, and those of the faults whose handlers the thread is in. */
uint64_t signals_in_hand(const struct thread *thread);

/* Whether a kept signal would reach the program under that mask. */
bool signals_are_deliverable(const struct thread *thread, uint64_t mask);

void signals_deliver(struct thread *thread);

/* Hands the signals that were sent and that the program blocks back to the kernel, which must block them too. */
bool signals_are_held(const struct thread *thread);
void signals_requeue_held(struct thread *thread);

/* Unless it is not entered, it sets all of the program's registers. */
long emulate_sigreturn(struct thread *thread);
