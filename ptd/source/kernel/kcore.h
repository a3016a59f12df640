/* SPDX-License-Identifier: MIT */
/* The running kernel's memory, through /proc/kcore. Opening it takes CAP_SYS_RAWIO, and lockdown may forbid it. */
#pragma once

#include <elf.h>

#include "base/vec.h"

struct kcore {
	int fd; /* -1 when it is not open */
	VEC(Elf64_Phdr) segments;
};

/* Returns 0 or a negative errno. */
int kcore_open(struct kcore *ret);
void kcore_close(struct kcore *kcore);

/* False unless all of it could be read. Pages that are not mapped read as zeroes. */
bool kcore_read(const struct kcore *kcore, uint64_t address, void *buffer, size_t size);
