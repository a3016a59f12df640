/* SPDX-License-Identifier: MIT */
/* ptdecode --diff: what it finds, for printing. */
#pragma once

#include "ptdecode/coverage/tally.h"
#include "ptdecode/diff/parting.h"

struct diff_side {
	const char *label; /* "good" or "bad" */
	char *trace_path;
	struct tally tally;
	path_list paths;
	VEC(const struct item *) only; /* the functions and lines that the other run lacks, in the map's order */
};

struct diff {
	struct source_map map;
	struct step_names names;
	struct diff_side good, bad;
	struct parting parting;
	size_t threads_differing;
	bool differs;
	bool builds_differ; /* so line numbers cannot be compared */
	bool has_gaps;
};

void diff_print_text(const struct diff *diff, struct writer *out);
void diff_print_json(const struct diff *diff, struct job *job);
