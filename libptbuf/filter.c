/* SPDX-License-Identifier: MIT */
/*
 * perf's address filters: ACTION START [/ SIZE] [@ FILE], separated by commas or white space. START and SIZE are
 * numbers or symbols; a symbol as SIZE means "to the end of that symbol".
 */
#include "libptbuf/filter.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/units.h"
#include "base/vec.h"
#include "libptbuf/symbol.h"

#define SPACE " \t\r\n"
#define SEPARATORS SPACE ","

struct ptbuf_filter {
	VEC(struct ptbuf_range) ranges;
	VEC(char *) paths; /* one for each range */
};

/* A number or a symbol; `text` is NULL when it was left out. */
struct operand {
	char *text;
	int occurrence;
};

struct clause {
	enum ptbuf_range_action action;
	struct operand start, size;
	char *path;
};

static void clause_free(struct clause *clause)
{
	free(clause->start.text);
	free(clause->size.text);
	free(clause->path);
}

static bool skip_character(const char **cursor, char wanted)
{
	*cursor += strspn(*cursor, SPACE);
	if (**cursor != wanted)
		return false;
	*cursor += 1 + strspn(*cursor + 1, SPACE);
	return true;
}

static bool is_word(const char *text, const char *word)
{
	return strcspn(text, SEPARATORS) == strlen(word) && strncasecmp(text, word, strlen(word)) == 0;
}

static bool is_action(const char *text)
{
	return is_word(text, "filter") || is_word(text, "tracestop") || is_word(text, "start") || is_word(text, "stop");
}

static int parse_action(const char **cursor, enum ptbuf_range_action *ret, struct ptbuf_error *error)
{
	int length = strcspn(*cursor, SEPARATORS);
	if (!is_action(*cursor))
		return FAIL(error, -EINVAL,
			    "a filter starts with 'filter' or 'tracestop', not '%.*s': try 'filter main @ ./app'",
			    length, *cursor);
	if (is_word(*cursor, "start") || is_word(*cursor, "stop"))
		return FAIL(error, -EOPNOTSUPP, "Intel PT has no '%.*s' filter: use 'filter' or 'tracestop'", length,
			    *cursor);
	*ret = is_word(*cursor, "filter") ? PTBUF_RANGE_FILTER : PTBUF_RANGE_STOP;
	*cursor += length + strspn(*cursor + length, SPACE);
	return 0;
}

static int parse_operand(const char **cursor, const char *what, struct operand *operand, struct ptbuf_error *error)
{
	size_t length = strcspn(*cursor, SEPARATORS "/@#");
	if (!length)
		return FAIL(error, -EINVAL, "the filter lacks %s: try 'filter main @ ./app'", what);
	*operand = (struct operand){ strndup(*cursor, length), SYMBOL_UNIQUE };
	if (!operand->text)
		return FAIL_NO_MEMORY(error);
	*cursor += length;
	if (!skip_character(cursor, '#'))
		return 0;

	length = strcspn(*cursor, SEPARATORS "/@");
	uint64_t occurrence = SYMBOL_GLOBAL;
	AUTO(freep) char *word = strndup(*cursor, length);
	if (!word)
		return FAIL_NO_MEMORY(error);
	if (strcasecmp(word, "g") != 0 && parse_number(word, INT_MAX, &occurrence, NULL) < 0)
		return FAIL(error, -EINVAL, "'%s #%s' should end in a number, or in g for the global symbol",
			    operand->text, word);
	operand->occurrence = occurrence;
	*cursor += length;
	return 0;
}

/* A path reaches to the next action, so it may hold spaces and commas. It may also be in quotes. */
static int parse_path(const char **cursor, char **ret, struct ptbuf_error *error)
{
	const char *start = *cursor, *end = start;
	if (*start == '"' || *start == '\'') {
		end = strchr(start + 1, *start);
		if (!end)
			return FAIL(error, -EINVAL, "the filter's file name lacks its closing quote");
		start++;
		*cursor = end + 1;
	} else {
		const char *next = start;
		do {
			end = next + strcspn(next, SEPARATORS);
			next = end + strspn(end, SEPARATORS);
		} while (*next && !is_action(next));
		*cursor = end;
	}
	if (end == start)
		return FAIL(error, -EINVAL, "the filter lacks a file after '@'");
	*ret = strndup(start, end - start);
	return *ret ? 0 : FAIL_NO_MEMORY(error);
}

static int parse_clause(const char **cursor, struct clause *clause, struct ptbuf_error *error)
{
	int r = parse_action(cursor, &clause->action, error);
	if (r >= 0)
		r = parse_operand(cursor, "a symbol or an address", &clause->start, error);
	if (r >= 0 && skip_character(cursor, '/'))
		r = parse_operand(cursor, "a size after '/'", &clause->size, error);
	if (r >= 0 && skip_character(cursor, '@'))
		r = parse_path(cursor, &clause->path, error);
	return r;
}

static bool is_number(const struct operand *operand)
{
	return isdigit((unsigned char)operand->text[0]);
}

/* A number has no size. */
static int resolve_operand(const struct operand *operand, int fd, const char *path, struct code_extent *ret,
			   struct ptbuf_error *error)
{
	*ret = (struct code_extent){ 0 };
	if (is_number(operand))
		return parse_number(operand->text, UINT64_MAX, &ret->offset, error);
	if (fd < 0)
		return FAIL(error, -EINVAL, "the filter does not say which file holds '%s': write '%s @ FILE'",
			    operand->text, operand->text);
	if (strcmp(operand->text, "*") == 0)
		return symbol_find_all_code(fd, path, ret, error);
	return symbol_find(fd, path, operand->text, operand->occurrence, ret, error);
}

static int resolve_clause(const struct clause *clause, struct ptbuf_range *range, struct ptbuf_error *error)
{
	struct code_extent start, last;
	int r = resolve_operand(&clause->start, range->fd, clause->path, &start, error);
	if (r < 0)
		return r;
	range->start = start.offset;
	range->size = start.size;

	if (clause->size.text) {
		r = resolve_operand(&clause->size, range->fd, clause->path, &last, error);
		if (r < 0)
			return r;
		if (!is_number(&clause->size) && last.offset < start.offset)
			return FAIL(error, -EINVAL, "'%s' comes before '%s' in %s: swap them", clause->size.text,
				    clause->start.text, clause->path);
		range->size = is_number(&clause->size) ? last.offset : last.offset + last.size - start.offset;
	}
	if (!range->size)
		return FAIL(error, -EINVAL, "the range at %s needs a size, as in '%s / 0x100'", clause->start.text,
			    clause->start.text);
	if (range->start + range->size < range->start)
		return FAIL(error, -EINVAL, "the range at %s runs past the end of memory", clause->start.text);
	return 0;
}

static int add_clause(struct ptbuf_filter *filter, struct clause *clause, struct ptbuf_error *error)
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
	int r = resolve_clause(clause, &range, error);
	if (r < 0)
		return r;
	if (clause->path && range.start >= (uint64_t)status.st_size)
		return FAIL(error, -EINVAL, "%s is past the end of %s: with a file, a number is an offset in it",
			    clause->start.text, clause->path);
	if (!VEC_RESERVE(&filter->paths, 1) || !VEC_PUSH(&filter->ranges, range))
		return FAIL_NO_MEMORY(error);
	filter->paths.items[filter->paths.count++] = TAKE(clause->path);
	fd = -1;
	return 0;
}

int ptbuf_filter_parse(const char *text, struct ptbuf_filter **ret, struct ptbuf_error *error)
{
	AUTO(ptbuf_filter_closep) struct ptbuf_filter *filter = calloc(1, sizeof(*filter));
	if (!filter)
		return FAIL_NO_MEMORY(error);
	while (*(text += strspn(text, SEPARATORS))) {
		AUTO(clause_free) struct clause clause = { 0 };
		int r = parse_clause(&text, &clause, error);
		if (r >= 0)
			r = add_clause(filter, &clause, error);
		if (r < 0)
			return r;
	}
	*ret = TAKE(filter);
	return 0;
}

int filter_check_text(const char *text, size_t *ret_count, struct ptbuf_error *error)
{
	for (*ret_count = 0; *(text += strspn(text, SEPARATORS)); ++*ret_count) {
		AUTO(clause_free) struct clause clause = { 0 };
		int r = parse_clause(&text, &clause, error);
		if (r < 0)
			return r;
		bool has_symbol = !is_number(&clause.start) || (clause.size.text && !is_number(&clause.size));
		if (clause.path && has_symbol)
			continue;
		r = resolve_clause(&clause, &(struct ptbuf_range){ .fd = -1 }, error);
		if (r < 0)
			return r;
	}
	return 0;
}

void ptbuf_filter_close(struct ptbuf_filter *filter)
{
	if (!filter)
		return;
	VEC_FOREACH(range, &filter->ranges)
		closep(&range->fd);
	VEC_FOREACH(path, &filter->paths)
		free(*path);
	VEC_FREE(&filter->ranges);
	VEC_FREE(&filter->paths);
	free(filter);
}

const struct ptbuf_range *ptbuf_filter_ranges(const struct ptbuf_filter *filter, size_t *ret_count)
{
	*ret_count = filter->ranges.count;
	return filter->ranges.items;
}

const char *filter_range_path(const struct ptbuf_filter *filter, size_t index)
{
	return filter->paths.items[index];
}
