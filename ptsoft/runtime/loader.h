/* SPDX-License-Identifier: MIT */
/* Maps an ELF file as the kernel does for an exec. */
#pragma once

#include <linux/limits.h>

#include "ptsoft/runtime/thread.h"

struct loaded_file {
	uint64_t bias, start, end;
	uint64_t entry;
	uint64_t segment_headers, segment_count;
	bool wants_executable_stack;
	char interpreter[PATH_MAX]; /* empty for none */
};

bool load_file(struct thread *thread, int fd, struct loaded_file *ret);

/* The kernel has mapped it already. */
void load_vdso(struct thread *thread, uint64_t address);
