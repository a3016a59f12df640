/* SPDX-License-Identifier: MIT */
/*
 * Go's pclntab, from which its runtime prints tracebacks. It has every function's name and lines, and survives
 * stripping. This reads the layouts of Go 1.18 and later, for 64 bits. Text points into the file, and is "" when the
 * table is damaged.
 */
#pragma once

#include "objfile/view.h"

struct go_table {
	struct elf_view view;
	struct cursor whole;
	struct cursor module; /* the runtime's moduledata; empty when it was not found, and then inlining is unknown */
	struct cursor names, units, files, values, functions;
	uint64_t function_count;
	uint64_t text;      /* the address that functions' offsets count from */
	uint64_t func_data; /* and that their inline trees' do */
	bool is_go_1_18;    /* or 1.19 */
};

/* False when the file has no table that can be read. */
bool go_table_open(const struct elf_view *view, struct go_table *ret);

/* The part of the file that holds the inline trees. */
struct cursor go_table_inline_trees(const struct go_table *table);

struct go_function {
	uint64_t start;
	uint64_t end; /* exclusive */
	const char *name;

	/* For go_rows. */
	uint32_t unit;
	uint32_t files, lines, inlined; /* offsets in go_table.values */
	uint32_t inline_tree;
};

/* They ascend by address. */
struct go_function go_function_at_index(const struct go_table *table, uint64_t index);
bool go_function_at_address(const struct go_table *table, uint64_t address, struct go_function *ret);

/* Steps through a function in stretches of one line and one inlined call. */
struct go_rows {
	uint64_t start;
	uint64_t end; /* exclusive */
	const char *path;
	uint32_t line;
	int32_t inlined; /* for go_inlined_call(); negative in the function's own code */

	const struct go_table *table;
	struct go_function function;
	struct go_values {
		struct cursor steps;
		uint64_t end;
		int32_t value;
	} files, lines, calls;
};

/* Before the first row. */
struct go_rows go_rows_of(const struct go_table *table, const struct go_function *function);
bool go_rows_next(struct go_rows *rows);

/* Goes forward to the row that holds `address`. */
bool go_rows_seek(struct go_rows *rows, uint64_t address);

struct go_inlined_call {
	const char *name;
	uint64_t call_site; /* an address whose row has the line of the call, and the inlined call around it */
};

bool go_inlined_call(const struct go_table *table, const struct go_function *function, int32_t index,
		     struct go_inlined_call *ret);
