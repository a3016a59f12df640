/* SPDX-License-Identifier: MIT */
/*
 * How often each item of a source map ran.
 *
 * A line counts each time that the flow comes to one of its statements from another line, or goes back to one within
 * the line, as gcov counts. Each trace is settled by itself, so that the tally of many is the sum of their tallies.
 */
#pragma once

#include "ptdecode/coverage/map.h"
#include "ptdecode/output/job.h"

struct item_count {
	uint64_t executed;
	uint64_t taken; /* of a branch */

	int64_t pending; /* from the current trace */
	bool is_pending;
	bool has_run; /* in the current trace */
};

/* Fill in the map and zero the rest. */
struct tally {
	struct source_map *map;
	VEC(struct item_count) counts; /* by item index */
	VEC(uint32_t) pending;         /* indexes */
	VEC(bool) images_run;          /* by image_map index */
	bool start_is_lost;            /* in some trace, to a ring that wrapped */
};

/* Decodes the job's current trace, for the record. */
int tally_add_trace(struct tally *tally, struct job *job);

struct item_count tally_of(const struct tally *tally, const struct item *item);
bool tally_ran_image(const struct tally *tally, const struct image_map *image);

void tally_free(struct tally *tally);
