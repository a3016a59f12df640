/* SPDX-License-Identifier: MIT */
/* Exact calls and instructions for each function, or its samples. */
#pragma once

#include "ptdecode/analysis/profile/pebs.h"
#include "ptdecode/decoder/decoder.h"

struct profile_row {
	const struct function *function; /* NULL for samples where nothing is mapped */
	uint64_t calls;
	uint64_t instructions; /* or samples */
};

/* All zeroes is an empty one. */
struct profile {
	VEC(struct profile_row) rows; /* until sorted, the one for NULL and then by function index */
	struct pebs_sums pebs;
	bool is_sampled;

	/* While a trace is added. */
	const struct decoder *decoder;
	const struct space *space;
};

/* Adds the current trace, in the decoder's main pass or in an extra one. */
int profile_add_trace(struct profile *profile, struct decoder *decoder, bool is_extra_pass);

/* For a pass that wants calls: it then adds the trace as profile_add_trace() does, but for its PEBS records. */
struct count_observer profile_count_observer(struct profile *profile);

/* Drops the rows of functions that did not run, and puts the busiest first. Returns the sum of their instructions. */
uint64_t profile_sort(struct profile *profile);

void profile_free(struct profile *profile);

/* These take NULL, for unknown code. The order is the same in every run. */
const char *profile_name(const struct function *function);
int compare_functions(const struct function *a, const struct function *b);
