/* SPDX-License-Identifier: MIT */
/* The call: and slow: triggers. A function with a probe is entered only through the dispatcher. */
#pragma once

#include "ptsoft/runtime/thread.h"

/* The thread is about to run the first instruction of such a function. */
void probe_enter(struct thread *thread);

/* It has been taken out of translated code, perhaps before that instruction, where it must not fire again. */
void probe_note_interruption(struct thread *thread);

/* It has returned to its rip, by a return address that was at `slot`. */
void probe_return(struct thread *thread, uint64_t slot);
