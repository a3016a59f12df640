/* SPDX-License-Identifier: MIT */
/* Turns the text of an address filter into ranges: opens its files, and looks its symbols up in them. */
#include "libptbuf/filter.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/vec.h"
#include "libptbuf/symbol.h"

struct ptbuf_filter {
	VEC(struct ptbuf_range) ranges;
};

static int find_symbol(int fd, const char *path, const struct filter_operand *symbol, struct symbol_extent *ret,
		       struct ptbuf_error *error)
{
	if (strcmp(symbol->text, "*") == 0)
		return symbol_find_all_code(fd, path, ret, error);
	if (symbol->demangle && symbol->occurrence == SYMBOL_UNIQUE)
		return symbol_find_demangled(fd, path, symbol->text, symbol->demangle, ret, error);
	return symbol_find(fd, path, symbol->text, symbol->occurrence, ret, error);
}

static int add_clause(struct ptbuf_filter *filter, const struct filter_clause *clause, struct ptbuf_error *error)
{
	AUTO(closep) int fd = -1;
	struct stat status = { 0 };
	if (clause->path) {
		fd = open(clause->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
		if (fd < 0 || fstat(fd, &status) < 0)
			return FAIL_ERRNO(error, "cannot open the filter's file %s", clause->path);
		if (!S_ISREG(status.st_mode))
			return FAIL(error, -EINVAL, "the filter's file %s is not a regular file", clause->path);
	}

	struct ptbuf_range range = { .action = clause->action, .fd = fd };
	int r = filter_resolve_clause(clause, find_symbol, &range, error);
	if (r < 0)
		return r;
	if (clause->path && range.start >= (uint64_t)status.st_size)
		return FAIL(error, -EINVAL, "%s is past the end of %s: with a file, a number is an offset in it",
			    clause->start.text, clause->path);
	if (!VEC_PUSH(&filter->ranges, range))
		return FAIL_NO_MEMORY(error);
	fd = -1;
	return 0;
}

int filter_parse(const char *text, symbol_demangler demangle, struct ptbuf_filter **ret, struct ptbuf_error *error)
{
	AUTO(ptbuf_filter_closep) struct ptbuf_filter *filter = calloc(1, sizeof(*filter));
	if (!filter)
		return FAIL_NO_MEMORY(error);
	for (;;) {
		AUTO(filter_clause_free) struct filter_clause clause = { 0 };
		int r = filter_next_clause(&text, &clause, error);
		if (r == 0)
			break;
		clause.start.demangle = clause.size.demangle = demangle;
		if (r > 0)
			r = add_clause(filter, &clause, error);
		if (r < 0)
			return r;
	}
	*ret = TAKE(filter);
	return 0;
}

int ptbuf_filter_parse(const char *text, struct ptbuf_filter **ret, struct ptbuf_error *error)
{
	return filter_parse(text, NULL, ret, error);
}

void ptbuf_filter_close(struct ptbuf_filter *filter)
{
	if (!filter)
		return;
	VEC_FOREACH(range, &filter->ranges)
		closep(&range->fd);
	VEC_FREE(&filter->ranges);
	free(filter);
}

const struct ptbuf_range *ptbuf_filter_ranges(const struct ptbuf_filter *filter, size_t *ret_count)
{
	*ret_count = filter->ranges.count;
	return filter->ranges.items;
}
