/* SPDX-License-Identifier: MIT */
/*
 * perf's address filters: ACTION START [/ SIZE] [@ FILE], separated by commas or white space. START and SIZE are
 * numbers or symbols; a symbol as SIZE means "to the end of that symbol". Nothing here opens a file.
 */
#pragma once

#include "libptbuf/ptbuf.h"
#include "libptbuf/symbol.h"

/* Finds the mistakes that show without opening a file, and counts the ranges. */
int filter_check_text(const char *text, size_t *ret_count, struct ptbuf_error *error);

/* A number or a symbol; `text` is NULL when it was left out. */
struct filter_operand {
	char *text;
	int occurrence;            /* as for symbol_find() */
	symbol_demangler demangle; /* for the finder; the parser leaves it NULL */
};

/* One range, as it was typed. */
struct filter_clause {
	enum ptbuf_range_action action;
	struct filter_operand start, size;
	char *path; /* NULL without a file */
};

/* 1 with the clause at *cursor, which moves past it; 0 at the end. Free the clause whatever the result. */
int filter_next_clause(const char **cursor, struct filter_clause *clause, struct ptbuf_error *error);
void filter_clause_free(struct filter_clause *clause);

typedef int filter_symbol_finder(int fd, const char *path, const struct filter_operand *symbol,
				 struct symbol_extent *ret, struct ptbuf_error *error);

/* Sets the range's start and size. Symbols are looked up in range->fd by `find`, which may be NULL without a file. */
int filter_resolve_clause(const struct filter_clause *clause, filter_symbol_finder *find, struct ptbuf_range *range,
			  struct ptbuf_error *error);
