/* SPDX-License-Identifier: MIT */
/* The path of each thread in a run, kept compressed, and where two runs' paths first differ. */
#pragma once

#include "ptdecode/analysis/diff/step_decoder.h"

struct thread_path {
	uint64_t steps;
	uint32_t first_step;
	uint32_t checksum;
	VEC(uint32_t) recent; /* step numbers, until they fill a chunk */
	VEC(struct path_chunk {
		void *bytes;
		size_t size;
	})
	chunks;

	/* From paths_compare(). */
	const struct thread_path *counterpart; /* in the other run, or NULL */
	bool differs;                          /* in the bad run: from its counterpart */
	uint64_t steps_in_common;
	uint32_t expected_step; /* the counterpart's next */
};

/* By thread index. A thread that took no step does not count. */
typedef VEC(struct thread_path) path_list;

/* Reads every thread's path from the current trace, in an extra pass. */
int paths_read(path_list *paths, struct step_table *table, struct decoder *decoder);

/*
 * Ids and timing change from run to run, so threads are paired by what they did: first those with equal paths, then,
 * oldest first, those with the same first step, then the rest.
 */
int paths_compare(path_list *good, path_list *bad);

/* How many have no counterpart. */
size_t paths_unpaired(const path_list *paths);

void paths_free(path_list *paths);
