/* SPDX-License-Identifier: MIT */
/* What the parts of the text report share. */
#pragma once

#include "ptdecode/output/names.h"
#include "ptdecode/output/story.h"

enum {
	MAX_ASIDES = 3, /* of other threads or other crashes */
	SCREEN_WIDTH = 100,
	MAX_NAME_WIDTH = 56,
};

struct report {
	struct job *job;
	struct writer *out;
	const struct story *story;
	const struct trace_facts *facts;
	const char *bold; /* these three are "" unless the output is a terminal */
	const char *alarm;
	const char *plain;
};

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* "file.c:12", or failing that the program or library, or "" when the function's name already says which. */
struct fitted_text report_place(const struct function *function, const struct source_frame *source);

void report_heading(const struct report *report, const char *heading);
void report_summary(const struct report *report, uint64_t gaps);
