/* SPDX-License-Identifier: MIT */
/* Text cut to fit a column or a box. */
#pragma once

#include <stddef.h>

enum {
	MAX_FITTED_SIZE = 200
};

struct fitted_text {
	char text[MAX_FITTED_SIZE + 1];
};

/* At most `width` bytes, which is 3 or more, ending in "..." if something was cut. */
struct fitted_text fit_text(const char *text, size_t width);

/* The same for a function, which gives up its template arguments, and then its outer scopes, before its own name. */
struct fitted_text fit_name(const char *name, size_t width);
