/* SPDX-License-Identifier: MIT */
/* What the parts of the text report share. */
#pragma once

#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/output/common/printer.h"
#include "ptdecode/output/report/frames.h"

enum {
	MAX_OTHERS_SHOWN = 3, /* of other threads or other crashes */
	SCREEN_WIDTH = 100,
};

struct report {
	const struct decoder *decoder;
	struct writer *out;
	const struct ending *ending;
	const struct trace_facts *facts;
	const char *bold; /* these three are "" unless the output is a terminal */
	const char *alarm;
	const char *plain;
};

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

void report_heading(const struct report *report, const char *heading);
void report_summary(const struct report *report, uint64_t gaps);
