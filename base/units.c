/* SPDX-License-Identifier: MIT */
#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

#define SPACES " \t\r\n"
#define NUMBER_CHARACTERS "0123456789."

struct unit_scale {
	const char *spellings[5]; /* the first is the one printed */
	uint64_t factor;
};

static const struct unit_scale size_units[] = {
	{ { "B", "", "bytes" }, 1 },   { { "KiB", "k", "kb" }, KIB },      { { "MiB", "m", "mb" }, MIB },
	{ { "GiB", "g", "gb" }, GIB }, { { "TiB", "t", "tb" }, KIB *GIB },
};

enum {
	PRINTED_DURATION_UNITS = 4
};
static const struct unit_scale duration_units[] = {
	{ { "ns", "nsec" }, 1 },
	{ { "us", "usec", "µs", "μs" }, NS_PER_US },
	{ { "ms", "msec" }, NS_PER_MS },
	{ { "s", "sec", "second", "seconds" }, NS_PER_S },
	{ { "min", "m", "minute", "minutes" }, 60 * NS_PER_S },
	{ { "h", "hr", "hour", "hours" }, 3600 * NS_PER_S },
	{ { "d", "day", "days" }, 86400 * NS_PER_S },
	{ { "w", "week", "weeks" }, 604800 * NS_PER_S },
	{ { "month", "months" }, 2629800 * NS_PER_S },
	{ { "y", "year", "years" }, 31557600 * NS_PER_S },
};

static bool is_blank(const char *text)
{
	return text[strspn(text, SPACES)] == '\0';
}

static uint64_t unit_factor(const char *text, const struct unit_scale *units, size_t count)
{
	for (const struct unit_scale *unit = units; unit < units + count; unit++)
		for (const char *const *spelling = unit->spellings; *spelling; spelling++)
			if (strncasecmp(text, *spelling, strlen(*spelling)) == 0 && is_blank(text + strlen(*spelling)))
				return unit->factor;
	return 0;
}

/* Integer arithmetic throughout: exact, and independent of the locale's decimal point. */
static bool parse_scaled(const char *text, const struct unit_scale *units, size_t count, uint64_t *ret)
{
	unsigned __int128 digits = 0;
	uint64_t divisor = 1;
	bool in_fraction = false, any_digit = false;

	for (text += strspn(text, SPACES); isdigit((unsigned char)*text) || (*text == '.' && !in_fraction); text++) {
		if (*text == '.') {
			in_fraction = true;
			continue;
		}
		any_digit = true;
		digits = digits * 10 + (unsigned)(*text - '0');
		if (digits > UINT64_MAX || (in_fraction && __builtin_mul_overflow(divisor, 10, &divisor)))
			return false;
	}

	uint64_t factor = unit_factor(text + strspn(text, SPACES), units, count);
	bool bare_zero = digits == 0 && is_blank(text);
	unsigned __int128 value = digits * factor / divisor;
	if (!any_digit || (!factor && !bare_zero) || value > UINT64_MAX)
		return false;
	*ret = (uint64_t)value;
	return true;
}

int parse_number(const char *text, uint64_t max, uint64_t *ret, struct ptbuf_error *error)
{
	const char *start = text + strspn(text, SPACES);
	char *end;
	errno = 0;
	uint64_t value = strtoull(start, &end, strncasecmp(start, "0x", 2) == 0 ? 16 : 10);
	if (!isdigit((unsigned char)*start) || !is_blank(end))
		return FAIL(error, -EINVAL, "'%s' is not a whole number", text);
	if (errno || value > max)
		return FAIL(error, -ERANGE, "'%s' is too large: the most is %" PRIu64, text, max);
	*ret = value;
	return 0;
}

int parse_size(const char *text, uint64_t *ret_bytes, struct ptbuf_error *error)
{
	if (!parse_scaled(text, size_units, ARRAY_LENGTH(size_units), ret_bytes))
		return FAIL(error, -EINVAL, "'%s' is not a size: write it like 512K, 4M or 1.5GiB", text);
	return 0;
}

/* Whether the unit at `text` is a capital M, the one spelling in which systemd heeds the letter case. */
static bool is_month_letter(const char *text)
{
	return text[0] == 'M' && strchr(SPACES NUMBER_CHARACTERS, text[1]);
}

/* Reads one number with its unit, and moves `*cursor` past them. */
static bool take_duration_term(const char **cursor, uint64_t *ret_ns, bool *has_month_letter)
{
	const char *start = *cursor, *unit = start + strspn(start, NUMBER_CHARACTERS);
	unit += strspn(unit, SPACES);
	const char *end = unit + strcspn(unit, SPACES NUMBER_CHARACTERS);
	bool is_month = is_month_letter(unit);
	char term[64];

	*has_month_letter |= is_month;
	*cursor = end + strspn(end, SPACES);
	int length = snprintf(term, sizeof(term), "%.*s%s", (int)((is_month ? unit : end) - start), start,
			      is_month ? "month" : "");
	return length < (int)sizeof(term) && (end > unit || !*end) &&
	       parse_scaled(term, duration_units, ARRAY_LENGTH(duration_units), ret_ns);
}

static bool add_up_duration(const char *text, uint64_t *ret_ns, bool *has_month_letter)
{
	uint64_t sum = 0, term;
	text += strspn(text, SPACES);
	do {
		if (!take_duration_term(&text, &term, has_month_letter) || __builtin_add_overflow(sum, term, &sum))
			return false;
	} while (*text);
	*ret_ns = sum;
	return true;
}

int parse_duration(const char *text, uint64_t *ret_ns, struct ptbuf_error *error)
{
	if (!add_up_duration(text, ret_ns, &(bool){ false }))
		return FAIL(error, -EINVAL, "'%s' is not a duration: write it with a unit, like 50us, 20ms or 1.5s",
			    text);
	return 0;
}

bool duration_deserves_warning(const char *text, struct ptbuf_error *ret)
{
	bool has_month_letter = false;
	if (!add_up_duration(text, &(uint64_t){ 0 }, &has_month_letter) || !has_month_letter)
		return false;
	error_describe(ret, 0, "in '%s', M means months, as in systemd: write 'month' to say so, or 'min' for minutes",
		       text);
	return true;
}

static struct short_text format_scaled(uint64_t value, const struct unit_scale *units, size_t count)
{
	const struct unit_scale *unit = units + count - 1;
	while (unit > units && value < unit->factor)
		unit--;

	struct short_text out;
	double scaled = (double)value / (double)unit->factor;
	snprintf(out.text, sizeof(out.text), scaled < 100 ? "%.3g %s" : "%.0f %s", scaled, unit->spellings[0]);
	return out;
}

struct short_text format_size(uint64_t bytes)
{
	return format_scaled(bytes, size_units, ARRAY_LENGTH(size_units));
}

struct short_text format_duration(uint64_t ns)
{
	return format_scaled(ns, duration_units, PRINTED_DURATION_UNITS);
}

struct short_text format_count(uint64_t count)
{
	char digits[21];
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);

	struct short_text out;
	char *next = out.text;
	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*next++ = ',';
		*next++ = digits[i];
	}
	*next = '\0';
	return out;
}
