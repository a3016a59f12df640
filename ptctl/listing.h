/* SPDX-License-Identifier: MIT */
/* What status and traces share: one request, whose items are printed as text or as JSON. */
#pragma once

#include "ptctl/options.h"

struct listing_command {
	const char *request;
	const char *json_key;
	const char *if_empty;
	void (*print)(const struct json_object *item, size_t index);
};

/* Returns the exit code. */
int run_listing(const struct options *options, const struct listing_command *listing);

/* Prints `before` and then `text`, made printable; or nothing when `text` is NULL or empty. */
void print_text(const char *before, const char *text);
