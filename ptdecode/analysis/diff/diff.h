/* SPDX-License-Identifier: MIT */
/* Compares the control flow of a good run and a bad run. */
#pragma once

#include "ptdecode/analysis/coverage/counts.h"
#include "ptdecode/analysis/diff/divergence.h"

struct diff_side {
	const char *label; /* "good" or "bad" */
	char *trace_path;
	struct coverage_counts counts;
	path_list paths;
	VEC(const struct source_item *) only; /* the functions and lines that the other run lacks, in the map's order */
};

struct diff {
	struct source_map map;
	struct step_table table;
	struct diff_side good, bad;
	struct divergence divergence;
	size_t threads_differing;
	bool differs;
	bool builds_differ; /* so line numbers cannot be compared */
	bool has_gaps;
};

/* Decodes the next two traces, the good one first, and compares them. Call diff_free() whatever this returns. */
int diff_compare(struct diff *diff, struct decoder *decoder, const struct source_globs *globs);
void diff_free(struct diff *diff);
