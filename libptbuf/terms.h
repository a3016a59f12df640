/* SPDX-License-Identifier: MIT */
/* The syntax that perf's events share, whatever their PMU: NAME/TERM=VALUE,TERM/MODIFIERS, or NAME:MODIFIERS. */
#pragma once

#include "base/error.h"

/* A copy in lower case, without white space; NULL when memory ran out. */
char *terms_normalize(const char *text);

/* These point into the text that was split. */
struct event_parts {
	char *name;
	char *terms;     /* NULL without slashes */
	char *modifiers; /* NULL when neither a slash nor a colon follows the name */
};

/* Cuts normalized text apart in place. False when the terms lack their closing slash. */
bool terms_split(char *text, struct event_parts *ret);

/* Cuts off the next "TERM" or "TERM=VALUE", skipping empty ones. NULL after the last. */
char *terms_next(char **terms);

/* Parses what follows a term's "=". A term without one, whose `text` is NULL, means 1. */
int term_parse_value(const char *name, const char *text, uint64_t max, uint64_t *ret, struct ptbuf_error *error);

/* Where a term's value goes in a perf_event_attr. */
struct term_format {
	unsigned word; /* 0 for config, 1 for config1, 2 for config2 */
	uint64_t mask;
};

/* Parses a file of a PMU's format/ folder, such as "config:0-7,32-35". False when it is not understood. */
bool term_parse_format(const char *text, struct term_format *ret);

/* A value's bits are spread over those of its mask, lowest first. */
uint64_t term_get(uint64_t word, uint64_t mask);
uint64_t term_set(uint64_t word, uint64_t mask, uint64_t value); /* returns the new word */

static inline uint64_t term_max(uint64_t mask)
{
	return term_get(UINT64_MAX, mask);
}

struct event_modifiers {
	bool user, kernel;
	bool names_modes;   /* u or k was given; with neither, only `user` is set */
	unsigned precision; /* how often p was given */
};

/* `text` may be NULL. */
int terms_parse_modifiers(const char *text, bool allows_precision, struct event_modifiers *ret,
			  struct ptbuf_error *error);
