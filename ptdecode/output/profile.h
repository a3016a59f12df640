/* SPDX-License-Identifier: MIT */
/* Exact calls and instructions for each function. */
#pragma once

#include "ptdecode/output/job.h"

struct profile_row {
	const struct function *function;
	uint64_t calls;
	uint64_t instructions;
};

/* All zeroes is an empty one. */
struct profile {
	VEC(struct profile_row) rows; /* by function index, until sorted */
};

/* Adds the current trace, decoding it for the record or as an extra pass. */
int profile_add_trace(struct profile *profile, struct job *job, bool is_extra_pass);

/* Drops the rows of functions that did not run, and puts the busiest first. Returns the sum of their instructions. */
uint64_t profile_sort(struct profile *profile);

/* Adds the list `functions`. */
void profile_to_json(const struct profile *profile, struct json_object *document);
void profile_free(struct profile *profile);

/* An order that is the same in every run. */
int compare_functions(const struct function *a, const struct function *b);
