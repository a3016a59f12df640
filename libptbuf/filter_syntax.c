/* SPDX-License-Identifier: MIT */
#include "libptbuf/filter_syntax.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/units.h"

#define SPACE " \t\r\n"
#define SEPARATORS SPACE ","

void filter_clause_free(struct filter_clause *clause)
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

/* A demangled name may have any character between brackets, as in "<Vec<T, A> as Drop>::drop" or "f::{closure#0}". */
static size_t name_length(const char *text)
{
	size_t length = 0;
	for (size_t depth = 0; text[length] && text[length] != '@'; length++) {
		const char *next = text + length;
		if (strncmp(next, "::operator", strlen("::operator")) == 0)
			length += strlen("::operator") - 1 + strspn(next + strlen("::operator"), "<>=-/,");
		else if (strncmp(next, "->", strlen("->")) == 0)
			length++;
		else if (strchr("<([{", *next))
			depth++;
		else if (depth && strchr(">)]}", *next))
			depth--;
		else if (!depth && strchr(SEPARATORS "/#", *next))
			break;
	}
	return length;
}

static int parse_operand(const char **cursor, const char *what, struct filter_operand *operand,
			 struct ptbuf_error *error)
{
	/* Quotes take any name, such as Go's "net/http.Get", whose slash would start a size. */
	bool is_quoted = **cursor == '"' || **cursor == '\'';
	const char *end = is_quoted ? strchr(*cursor + 1, **cursor) : *cursor + name_length(*cursor);
	if (!end)
		return FAIL(error, -EINVAL, "a name in the filter lacks its closing quote");
	*cursor += is_quoted;
	size_t length = end - *cursor;
	if (!length)
		return FAIL(error, -EINVAL, "the filter lacks %s: try 'filter main @ ./app'", what);
	*operand = (struct filter_operand){ .text = strndup(*cursor, length), .occurrence = SYMBOL_UNIQUE };
	if (!operand->text)
		return FAIL_NO_MEMORY(error);
	*cursor = end + is_quoted;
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

int filter_next_clause(const char **cursor, struct filter_clause *clause, struct ptbuf_error *error)
{
	*cursor += strspn(*cursor, SEPARATORS);
	if (!**cursor)
		return 0;
	int r = parse_action(cursor, &clause->action, error);
	if (r >= 0)
		r = parse_operand(cursor, "a symbol or an address", &clause->start, error);
	if (r >= 0 && skip_character(cursor, '/'))
		r = parse_operand(cursor, "a size after '/'", &clause->size, error);
	if (r >= 0 && skip_character(cursor, '@'))
		r = parse_path(cursor, &clause->path, error);
	return r < 0 ? r : 1;
}

static bool is_number(const struct filter_operand *operand)
{
	return isdigit((unsigned char)operand->text[0]);
}

/* A number has no size. */
static int resolve_operand(const struct filter_operand *operand, filter_symbol_finder *find, int fd, const char *path,
			   struct symbol_extent *ret, struct ptbuf_error *error)
{
	*ret = (struct symbol_extent){ 0 };
	if (is_number(operand))
		return parse_number(operand->text, UINT64_MAX, &ret->offset, error);
	if (fd < 0 || !find)
		return FAIL(error, -EINVAL, "the filter does not say which file holds '%s': write '%s @ FILE'",
			    operand->text, operand->text);
	return find(fd, path, operand, ret, error);
}

int filter_resolve_clause(const struct filter_clause *clause, filter_symbol_finder *find, struct ptbuf_range *range,
			  struct ptbuf_error *error)
{
	struct symbol_extent start, last;
	int r = resolve_operand(&clause->start, find, range->fd, clause->path, &start, error);
	if (r < 0)
		return r;
	range->start = start.offset;
	range->size = start.size;

	if (clause->size.text) {
		r = resolve_operand(&clause->size, find, range->fd, clause->path, &last, error);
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

int filter_check_text(const char *text, size_t *ret_count, struct ptbuf_error *error)
{
	for (*ret_count = 0;; ++*ret_count) {
		AUTO(filter_clause_free) struct filter_clause clause = { 0 };
		int r = filter_next_clause(&text, &clause, error);
		if (r <= 0)
			return r;
		bool has_symbol = !is_number(&clause.start) || (clause.size.text && !is_number(&clause.size));
		if (clause.path && has_symbol)
			continue;
		r = filter_resolve_clause(&clause, NULL, &(struct ptbuf_range){ .fd = -1 }, error);
		if (r < 0)
			return r;
	}
}
