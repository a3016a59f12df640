/* SPDX-License-Identifier: MIT */
/*
 * How often each item of a source map ran.
 *
 * As in gcov, a line counts each time that the flow comes to one of its statements from another line, or jumps back to
 * one within the line. Each trace is counted by itself, so the counts of several traces are the sum of each one's.
 */
#pragma once

#include "ptdecode/analysis/coverage/map.h"
#include "ptdecode/decoder/decoder.h"

struct item_count {
	uint64_t executed;
	uint64_t taken; /* of a branch */

	int64_t pending; /* from the current trace */
	bool is_pending;
	bool has_run; /* in the current trace */
};

/* Fill in the map and zero the rest. */
struct coverage_counts {
	struct source_map *map;
	VEC(struct item_count) by_item; /* by item index */
	VEC(uint32_t) pending;          /* the indexes of the items that are `is_pending` */
	VEC(bool) images_run;           /* by image_map index */
	bool start_is_lost;             /* some trace is a snapshot whose ring had wrapped */
};

/* Makes the main pass over the decoder's current trace, and adds its counts. */
int coverage_counts_add_trace(struct coverage_counts *counts, struct decoder *decoder);

struct item_count item_count_of(const struct coverage_counts *counts, const struct source_item *item);
bool image_has_run(const struct coverage_counts *counts, const struct image_map *image);

void coverage_counts_free(struct coverage_counts *counts);
