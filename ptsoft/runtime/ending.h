/* SPDX-License-Identifier: MIT */
/* The ways in which a thread stops being translated: it exits, its process dies, or its process goes on natively. */
#pragma once

#include "ptsoft/runtime/thread.h"

/*
 * Claims the end of the process for this thread, and stops the others, so that their traces end where they did. It does
 * not return if another thread was first. With `dumps_core`, each is left where a debugger finds its own registers.
 */
void ending_begin(struct thread *thread, bool dumps_core);

/* After that. The kernel kills the process with this signal, and sees the program's registers. */
_Noreturn void ending_by_signal(struct thread *thread, const siginfo_t *info);

/* The system calls. They return only if a signal has to be delivered first. */
long emulate_exit(struct thread *thread);
long emulate_exit_group(struct thread *thread);

/* For a thread that finds its process no longer PROCESS_RUNNING. */
_Noreturn void ending_follow(struct thread *thread);

/* Hands the process back to the CPU, from the thread's rip on, and tells ptd why. */
_Noreturn void go_native(struct thread *thread, enum soft_obstacle obstacle);
