/* SPDX-License-Identifier: MIT */
#include "libptbuf/terms.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

enum {
	MAX_PRECISION = 3
};

char *terms_normalize(const char *text)
{
	char *copy = malloc(strlen(text) + 1), *end = copy;
	if (!copy)
		return NULL;
	for (; *text; text++)
		if (!isspace((unsigned char)*text))
			*end++ = tolower((unsigned char)*text);
	*end = '\0';
	return copy;
}

bool terms_split(char *text, struct event_parts *ret)
{
	bool has_terms = strchr(text, '/');
	ret->name = strsep(&text, has_terms ? "/" : ":");
	ret->terms = has_terms ? strsep(&text, "/") : NULL;
	ret->modifiers = text;
	return !has_terms || text;
}

char *terms_next(char **terms)
{
	char *term;
	do
		term = strsep(terms, ",");
	while (term && !*term);
	return term;
}

int term_parse_value(const char *name, const char *text, uint64_t max, uint64_t *ret, struct ptbuf_error *error)
{
	*ret = 1;
	if (text && parse_number(text, max, ret, NULL) < 0)
		return FAIL(error, -EINVAL, "the term %s takes a number from 0 to %" PRIu64 ", not '%s'", name, max,
			    text);
	return 0;
}

bool term_parse_format(const char *text, struct term_format *ret)
{
	if (strncmp(text, "config", strlen("config")) != 0)
		return false;
	text += strlen("config");
	struct term_format format = { .word = *text == '1' || *text == '2' ? *text++ - '0' : 0 };
	if (*text != ':')
		return false;
	do {
		char *end;
		unsigned long low = strtoul(text + 1, &end, 10);
		unsigned long high = *end == '-' ? strtoul(end + 1, &end, 10) : low;
		if (low > high || high > 63)
			return false;
		format.mask |= UINT64_MAX >> (63 - high + low) << low;
		text = end;
	} while (*text == ',');
	*ret = format;
	return !*text;
}

uint64_t term_get(uint64_t word, uint64_t mask)
{
	uint64_t value = 0;
	for (unsigned bit = 0; mask; mask &= mask - 1, bit++)
		value |= (word >> __builtin_ctzll(mask) & 1) << bit;
	return value;
}

uint64_t term_set(uint64_t word, uint64_t mask, uint64_t value)
{
	for (word &= ~mask; mask; mask &= mask - 1, value >>= 1)
		word |= (value & 1) << __builtin_ctzll(mask);
	return word;
}

int terms_parse_modifiers(const char *text, bool allows_precision, struct event_modifiers *ret,
			  struct ptbuf_error *error)
{
	text = text ? text + (*text == ':') : "";
	size_t known = strspn(text, allows_precision ? "ukp" : "uk");
	if (text[known])
		return FAIL(error, -EINVAL, "the event modifier '%c' is not supported: use %s", text[known],
			    allows_precision ? "u, k and p" : "u, k or uk");
	unsigned precision = 0;
	for (size_t i = 0; i < known; i++)
		precision += text[i] == 'p';
	if (precision > MAX_PRECISION)
		return FAIL(error, -EINVAL, "the event modifier p may be given at most %d times", MAX_PRECISION);

	bool user = strchr(text, 'u'), kernel = strchr(text, 'k');
	*ret = (struct event_modifiers){
		.user = user || !kernel, .kernel = kernel, .names_modes = user || kernel, .precision = precision
	};
	return 0;
}
