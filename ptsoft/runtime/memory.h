/* SPDX-License-Identifier: MIT */
/* The system calls that change mappings. They keep the regions up to date, and invalidate what is no longer there. */
#pragma once

#include "ptsoft/runtime/thread.h"

long memory_map(struct thread *thread, uint64_t address, uint64_t size, int protection, int flags, int fd,
		uint64_t offset);
long memory_unmap(struct thread *thread, uint64_t address, uint64_t size);

/* These take their arguments from `call`. */
long memory_protect(struct thread *thread, const struct registers *call);
long memory_remap(struct thread *thread, const struct registers *call);
long memory_advise(struct thread *thread, const struct registers *call);
long memory_attach(struct thread *thread, const struct registers *call);
long memory_detach(struct thread *thread, const struct registers *call);

void memory_add_vdso(struct thread *thread, uint64_t address, uint64_t size);

/* Makes the vsyscall page a region, if the kernel has one. Needs the lock. */
void memory_add_vsyscall(void);

/* From now on all code is compared before it runs. */
void memory_distrust(struct thread *thread);
