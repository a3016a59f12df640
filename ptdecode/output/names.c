/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/names.h"

#include <stdio.h>

#include "ptdecode/output/writer.h"

#define ELLIPSIS "..."

struct fitted_text fit_text(const char *text, size_t width)
{
	struct fitted_text cut;
	width = MIN(width, (size_t)MAX_FITTED_SIZE);
	size_t length = text_fitting(text, strlen(text) <= width ? width : width - strlen(ELLIPSIS));
	snprintf(cut.text, sizeof(cut.text), "%.*s%s", (int)length, text, text[length] ? ELLIPSIS : "");
	return cut;
}

/* In "operator>><char>", the last bracket opens the arguments. */
static size_t operator_length(const char *sign)
{
	return strncmp(sign, "<=>", strlen("<=>")) == 0 ? strlen("<=>") : strspn(sign, *sign == '<' ? "<=" : ">=-");
}

/* Leaves "<>" for each list of template arguments. False when the brackets do not pair, or the rest is too long. */
static bool drop_arguments(const char *name, char *to, size_t size)
{
	size_t used = 0, depth = 0;
	for (const char *next = name; *next; next++) {
		size_t length = 1;
		if (strncmp(next, "operator", strlen("operator")) == 0)
			length = strlen("operator") + operator_length(next + strlen("operator"));
		else if (*next == '>' && depth)
			depth--;

		if (!depth && used + length >= size)
			return false;
		if (!depth)
			used = (size_t)((char *)mempcpy(to + used, next, length) - to);
		/* Rust's "<Type as Trait>::method" has no arguments, and says more than "<>::method" would. */
		depth += *next == '<' && next != name;
		next += length - 1;
	}
	to[used] = '\0';
	return !depth;
}

struct fitted_text fit_name(const char *name, size_t width)
{
	char plain[4 * MAX_FITTED_SIZE];
	if (strlen(name) <= width || !drop_arguments(name, plain, sizeof(plain)))
		return fit_text(name, width);

	const char *rest = plain;
	for (const char *scope; strlen(rest) > width && (scope = strstr(rest + 1, "::"));)
		rest = scope;
	return fit_text(rest > plain && strlen(rest) > width ? rest + strlen("::") : rest, width);
}
