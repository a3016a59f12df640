/* SPDX-License-Identifier: MIT */
/* The running kernel's symbols, from /proc/kallsyms. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

struct kernel_symbol {
	uint64_t address;
	const char *name;
	const char *owner; /* "" for the kernel itself; otherwise such as "[ext4]", "[bpf]" or "[__builtin__ftrace]" */
	bool is_code;
};

struct kallsyms {
	char *text;                     /* which the names point into */
	VEC(struct kernel_symbol) list; /* by address */
};

/* It is empty if the file cannot be read, or hides the addresses from this process. */
struct kallsyms kallsyms_read(void);
void kallsyms_free(struct kallsyms *symbols);

/* The address of one of the kernel's own, or 0. */
uint64_t kallsyms_address(const struct kallsyms *symbols, const char *name);

/* The index of the first symbol at `address` or above. */
size_t kallsyms_from(const struct kallsyms *symbols, uint64_t address);

/* The address of the first symbol above `address`, or `limit` if that is lower. */
uint64_t kallsyms_next(const struct kallsyms *symbols, uint64_t address, uint64_t limit);
