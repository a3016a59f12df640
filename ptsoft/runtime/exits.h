/* SPDX-License-Identifier: MIT */
/* Finishes in C what translated code was doing when it left for the runtime. */
#pragma once

#include "ptsoft/runtime/thread.h"
#include "ptsoft/translate/translate.h"

/* Afterwards the thread's state holds all of the program's registers, and its trace leads up to their rip. */
struct arrival finish_exit(struct thread *thread);

/* As the CPU raises it for a branch to an address that is not canonical. */
void raise_protection_fault(struct thread *thread);

static inline bool is_canonical(uint64_t address)
{
	return (uint64_t)((int64_t)(address << 16) >> 16) == address;
}
