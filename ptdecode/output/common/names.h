/* SPDX-License-Identifier: MIT */
/* Names as the formats show them: cut to fit a column or a box, and those of signals. */
#pragma once

#include <stddef.h>

#include "base/units.h"

enum {
	MAX_FITTED_SIZE = 200
};

struct fitted_text {
	char text[MAX_FITTED_SIZE + 1];
};

/* At most `width` bytes, which is 3 or more, ending in "..." if something was cut. */
struct fitted_text fit_text(const char *text, size_t width);

/* As fit_text(), for a function's name. It first drops template arguments, and then the outer scopes. */
struct fitted_text fit_name(const char *name, size_t width);

/* "SIGSEGV", or "signal 42" for one without a name. */
struct short_text signal_name(int signal);
