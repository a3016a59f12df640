/* SPDX-License-Identifier: MIT */
#include "ptd/source/kernel/modules.h"

#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/macro.h"

enum {
	LONGEST_LAST_FUNCTION = 64 * KIB,
	PAGE_BYTES = 4 * KIB,
};

enum field {
	FIELD_NAME,
	FIELD_SIZE,
	FIELD_REFERENCES,
	FIELD_USERS,
	FIELD_STATE,
	FIELD_ADDRESS,
	FIELDS
};

static uint64_t generation_of(const char *name)
{
	char path[128];
	struct stat status;
	snprintf(path, sizeof(path), "/sys/module/%s", name);
	return stat(path, &status) == 0 ? status.st_ino : 0;
}

struct kernel_modules modules_read(void)
{
	struct kernel_modules modules = { 0 };
	AUTO(fclosep) FILE *file = fopen("/proc/modules", "re");
	AUTO(freep) char *line = NULL;
	size_t capacity = 0;
	while (file && getline(&line, &capacity, file) > 0) {
		char *fields[FIELDS], *rest = line;
		for (int i = 0; i < FIELDS; i++)
			fields[i] = strsep(&rest, " ");
		if (!fields[FIELD_ADDRESS] || strcmp(fields[FIELD_STATE], "Live") != 0)
			continue;
		struct kernel_module module = { .start = strtoull(fields[FIELD_ADDRESS], NULL, 16),
						.size = strtoull(fields[FIELD_SIZE], NULL, 10),
						.generation = generation_of(fields[FIELD_NAME]) };
		snprintf(module.name, sizeof(module.name), "[%s]", fields[FIELD_NAME]);
		if (module.start && !VEC_PUSH(&modules.list, module))
			break;
	}
	return modules;
}

void modules_free(struct kernel_modules *modules)
{
	VEC_FREE(&modules->list);
}

bool modules_have(const struct kernel_modules *modules, const struct kernel_module *module)
{
	VEC_FOREACH(known, &modules->list)
		if (known->start == module->start && known->generation == module->generation)
			return true;
	return false;
}

bool modules_overlap(const struct kernel_modules *modules, uint64_t start, uint64_t end)
{
	VEC_FOREACH(known, &modules->list)
		if (known->start < end && start < known->start + known->size)
			return true;
	return false;
}

/* The code comes first and has pages of its own, so the page of the next symbol is past it. */
uint64_t module_code_end(const struct kernel_module *module, const struct kallsyms *symbols)
{
	uint64_t last = 0, end = module->start + module->size;
	for (size_t i = kallsyms_from(symbols, module->start); i < symbols->list.count; i++) {
		const struct kernel_symbol *symbol = &symbols->list.items[i];
		if (symbol->address >= end || !symbol->is_code || strcmp(symbol->owner, module->name) != 0)
			break;
		last = symbol->address;
	}
	if (!last)
		return module->start;
	uint64_t next = kallsyms_next(symbols, last, MIN(end, last + LONGEST_LAST_FUNCTION));
	return MAX(next - next % PAGE_BYTES, MIN(ALIGN_UP(last + 1, PAGE_BYTES), end));
}
