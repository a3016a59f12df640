/* SPDX-License-Identifier: MIT */
#include "ptd/source/kernel/kallsyms.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/macro.h"

static int compare_symbols(const void *a, const void *b)
{
	const struct kernel_symbol *left = a, *right = b;
	return COMPARE(left->address, right->address) ?: COMPARE(left->name, right->name);
}

/* Each line is "ADDRESS TYPE NAME", and then perhaps a tab and the owner. */
struct kallsyms kallsyms_read(void)
{
	struct kallsyms symbols = { 0 };
	AUTO(fclosep) FILE *file = fopen("/proc/kallsyms", "re");
	size_t capacity = 0;
	if (!file || getdelim(&symbols.text, &capacity, '\0', file) <= 0)
		return symbols;

	for (char *rest = symbols.text, *line; (line = strsep(&rest, "\n"));) {
		struct kernel_symbol symbol = { .address = strtoull(line, &line, 16) };
		if (!(symbol.address >> 63) || strnlen(line, 4) < 4)
			continue;
		symbol.is_code = strchr("tTwW", line[1]);
		line += 3;
		symbol.name = strsep(&line, "\t");
		symbol.owner = line ?: "";
		if (!VEC_PUSH(&symbols.list, symbol)) {
			VEC_FREE(&symbols.list);
			break;
		}
	}
	VEC_SORT(&symbols.list, compare_symbols);
	return symbols;
}

void kallsyms_free(struct kallsyms *symbols)
{
	free(TAKE(symbols->text));
	VEC_FREE(&symbols->list);
}

uint64_t kallsyms_address(const struct kallsyms *symbols, const char *name)
{
	VEC_FOREACH(symbol, &symbols->list)
		if (!*symbol->owner && strcmp(symbol->name, name) == 0)
			return symbol->address;
	return 0;
}

size_t kallsyms_from(const struct kallsyms *symbols, uint64_t address)
{
	size_t low = 0, high = symbols->list.count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (symbols->list.items[middle].address < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint64_t kallsyms_next(const struct kallsyms *symbols, uint64_t address, uint64_t limit)
{
	size_t next = kallsyms_from(symbols, address + 1);
	return next < symbols->list.count ? MIN(symbols->list.items[next].address, limit) : limit;
}
