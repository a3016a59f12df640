/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/names.h"

#include <ctype.h>
#include <stdio.h>

#include "ptdecode/output/common/writer.h"

#define ELLIPSIS "..."

struct fitted_text fit_text(const char *text, size_t width)
{
	struct fitted_text cut;
	width = MIN(width, (size_t)MAX_FITTED_SIZE);
	size_t length = text_fitting(text, strlen(text) <= width ? width : width - strlen(ELLIPSIS));
	snprintf(cut.text, sizeof(cut.text), "%.*s%s", (int)length, text, text[length] ? ELLIPSIS : "");
	return cut;
}

/* The length of the sign after "operator". In "operator>><char>" it is ">>", and the "<" opens template arguments. */
static size_t operator_length(const char *sign)
{
	return strncmp(sign, "<=>", strlen("<=>")) == 0 ? strlen("<=>") : strspn(sign, *sign == '<' ? "<=" : ">=-");
}

static bool is_word_character(char character)
{
	return isalnum((unsigned char)character) || character == '_' || character & 0x80;
}

/* Rust's "<Type as Trait>::method" and "::<impl Type>::method" have no arguments, and say more than "<>" would. */
static bool opens_arguments(const char *name, const char *bracket)
{
	return bracket > name && !strchr("<(&[ ", bracket[-1]) && strncmp(bracket, "<impl ", strlen("<impl ")) != 0;
}

/*
 * Leaves "<>" for each list of template arguments, and nothing of Rust's "::<T>". False when the brackets do not pair,
 * or the rest is too long.
 */
static bool drop_arguments(const char *name, char *to, size_t size)
{
	size_t used = 0, depth = 0;
	bool is_turbofish = false;
	for (const char *next = name; *next; next++) {
		size_t length = 1;
		if (strncmp(next, "operator", strlen("operator")) == 0)
			length = strlen("operator") + operator_length(next + strlen("operator"));
		else if (strncmp(next, "->", strlen("->")) == 0)
			length = strlen("->");
		else if (*next == '>' && depth && !--depth && is_turbofish)
			continue;

		if (!depth && used + length >= size)
			return false;
		if (!depth)
			used = (size_t)((char *)mempcpy(to + used, next, length) - to);
		if (*next == '<' && (depth || opens_arguments(name, next)) && !depth++) {
			is_turbofish =
				used > strlen("::<") && strncmp(to + used - strlen("::<"), "::<", strlen("::<")) == 0;
			used -= is_turbofish ? strlen("::<") : 0;
		}
		next += length - 1;
	}
	to[used] = '\0';
	return !depth;
}

/* The next "::" that is inside brackets, or the next that is outside all of them. */
static char *find_scope(char *text, bool in_brackets)
{
	size_t depth = 0;
	for (char *next = text; *next; next++) {
		depth += *next == '<';
		depth -= *next == '>' && depth && next[-1] != '-';
		if (next > text && strncmp(next, "::", strlen("::")) == 0 && (depth > 0) == in_brackets &&
		    (!in_brackets || (is_word_character(next[-1]) && is_word_character(next[strlen("::")]))))
			return next;
	}
	return NULL;
}

struct fitted_text fit_name(const char *name, size_t width)
{
	char plain[4 * MAX_FITTED_SIZE];
	if (strlen(name) <= width || !drop_arguments(name, plain, sizeof(plain)))
		return fit_text(name, width);

	/* "<core::result::Result<>>::unwrap" becomes "<Result<>>::unwrap". */
	bool is_too_long = strlen(plain) > width;
	for (char *scope; is_too_long && (scope = find_scope(plain, true));) {
		char *word = scope;
		while (is_word_character(word[-1]))
			word--;
		const char *after = scope + strlen("::");
		memmove(word, after, strlen(after) + 1);
	}
	if (strlen(plain) <= width)
		return fit_text(plain, width);

	char *rest = plain;
	for (char *scope; strlen(ELLIPSIS) + strlen(rest) > width && (scope = find_scope(rest, false));)
		rest = scope;
	if (rest == plain || strlen(ELLIPSIS) + strlen(rest) > width)
		return fit_text(rest == plain ? rest : rest + strlen("::"), width);
	struct fitted_text marked;
	snprintf(marked.text, sizeof(marked.text), ELLIPSIS "%.*s", (int)(MAX_FITTED_SIZE - strlen(ELLIPSIS)), rest);
	return marked;
}

struct short_text signal_name(int signal)
{
	struct short_text name;
	if (sigabbrev_np(signal))
		snprintf(name.text, sizeof(name.text), "SIG%s", sigabbrev_np(signal));
	else
		snprintf(name.text, sizeof(name.text), "signal %d", signal);
	return name;
}
