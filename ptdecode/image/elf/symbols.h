/* SPDX-License-Identifier: MIT */
/* The sources of function bounds and names. Each appends what it finds, and fails only with -ENOMEM. */
#pragma once

#include "ptdecode/image/elf/elf_file.h"

struct symbol {
	uint64_t start;
	uint64_t end;
	const char *name; /* NULL when it has none */
	uint32_t unit;    /* for a local symbol, which source file it came from; else 0 */
	/* From most to least trusted: where two symbols overlap, the earlier kind wins. */
	enum symbol_kind {
		SYMBOL_SIZED,
		SYMBOL_PLT_STUB,
		SYMBOL_UNWIND_ENTRY,
		SYMBOL_LABEL, /* it has no size, and reaches to whatever comes next, or to `end` */
		SYMBOL_SECTION,
		SYMBOL_KINDS
	} kind : 8;
	bool is_ifunc;
};

struct symbols {
	VEC(struct symbol) list;
	VEC(char *) owned_names;
};

int symbols_read_table(struct symbols *symbols, const struct elf_file *file, const char *name);
int symbols_read_sections(struct symbols *symbols, const struct elf_file *file);
int symbols_read_eh_frame(struct symbols *symbols, const struct elf_file *file);

int symbols_read_go_table(struct symbols *symbols, const struct elf_file *file);

/* Call this after symbols_read_table(): the stub of an ifunc is named after the symbol of its resolver. */
int symbols_read_plt(struct symbols *symbols, const struct elf_file *file);

/* Lines of "START SIZE name", as JIT compilers write them for perf. */
int symbols_read_perf_map(struct symbols *symbols, struct contents *contents);

/* By start. Among those with one start, the one that should name the function comes first. */
int symbols_sort(struct symbols *symbols, bool is_perf_map);

/* Negative when `a` is the name that people would know the function by. */
int symbols_compare_aliases(const struct symbol *a, const struct symbol *b);
