/* SPDX-License-Identifier: MIT */
/* The runtime's assembly code, in entry.S. The signal handler tells from the labels what it has interrupted. */
#pragma once

/* Results that the kernel never lets a program see. */
#define CALL_NOT_ENTERED (-512) /* a signal came first */
#define CALL_RESTARTED (-513)   /* a signal interrupted it, and it is to be made again after the handler */

#ifndef __ASSEMBLER__

#include <signal.h>

#include "ptsoft/translate/state.h"

struct thread;

/* Every exit from translated code jumps here. It saves the registers, calls dispatch() and leaves by state.next. */
extern const char runtime_entry[];

/* The same from the call on, when the thread's state holds the registers already. */
_Noreturn void runtime_resume(void);

/* In between, the registers are on their way back, and the thread's state still holds them all. */
extern const char runtime_leave[], runtime_leave_end[];

/*
 * Makes the system call in `registers`, with their stack pointer too, unless a signal waits to be delivered. No signal
 * can slip in between that test and the call, since the handler moves a thread that is between the first two labels on
 * to the third.
 */
long guarded_system_call(const struct registers *registers);
extern const char guarded_test[], guarded_instruction[], guarded_return[];

/* Faults, so that the kernel builds a signal frame. The handler returns to the instruction after the label. */
void frame_trap(void);
extern const char frame_trap_instruction[];

/* A clone or clone3 whose child calls thread_begin(child). */
long clone_system_call(long number, long a, long b, long c, long d, long e, struct thread *child);

/* Sets the flag, after which another thread may take this one's stack, and makes the system call. */
_Noreturn void exit_system_call(long number, long status, bool *is_gone);

/* Runs the program's own code from here on. */
_Noreturn void jump_natively(const struct registers *registers);

/* Sleeps for good, in such a way that a debugger takes `context` for the frame of a signal handler's caller. */
_Noreturn void sleep_on_frame(void *context);

/* For the kernel: the handler of all signals, and what that returns to. */
void signal_entry(void);
void signal_restorer(void);

/* These are called from there. */
void runtime_start(uint64_t *stack);
void signal_handler(int signal, siginfo_t *info, void *opaque_context);
void dispatch(struct thread *thread);
_Noreturn void thread_begin(struct thread *thread);

#endif
