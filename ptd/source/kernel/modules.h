/* SPDX-License-Identifier: MIT */
/* The modules that are loaded. No perf record tells of one, so /proc/modules is read again and compared. */
#pragma once

#include "ptd/source/kernel/kallsyms.h"

struct kernel_module {
	char name[64]; /* in brackets, as kallsyms and perf have it */
	uint64_t start, size;
	uint64_t generation; /* differs when it has been loaded again */
};

struct kernel_modules {
	VEC(struct kernel_module) list;
};

/* Those that have finished loading: before that the kernel changes their code with no record. */
struct kernel_modules modules_read(void);
void modules_free(struct kernel_modules *modules);

bool modules_have(const struct kernel_modules *modules, const struct kernel_module *module);

/* Whether one of them starts in that range, or reaches into it. */
bool modules_overlap(const struct kernel_modules *modules, uint64_t start, uint64_t end);

/* Where its code ends, and its data, which no trace should hold, begins. Its start if it has no code. */
uint64_t module_code_end(const struct kernel_module *module, const struct kallsyms *symbols);
