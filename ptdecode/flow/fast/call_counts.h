/* SPDX-License-Identifier: MIT */
/* Counts blocks at FLOW_CALLS, whose paths hold only transfers and are read by other threads. Private to fast/. */
#pragma once

#include "ptdecode/flow/fast/path.h"

/* All zeroes is an empty one. */
struct call_counts {
	VEC(uint32_t) executed; /* by the index of a path */
	VEC(uint32_t) edges;    /* for each path: its index, its number of blocks, and node << 1 | taken for each */
};

/* Before a path is written at `index`. False when memory ran out. */
bool call_counts_add_path(struct call_counts *counts, uint32_t index, const struct path_draft *draft);

void call_counts_add_steps(struct call_counts *counts, const step_list *steps);

static inline bool call_counts_are_nearly_full(const struct call_counts *counts)
{
	return counts->edges.count > PATH_ROOM;
}

/* Adds to the counts of the blocks. */
void call_counts_spread(const struct call_counts *counts, const struct graph *graph);

void call_counts_free(struct call_counts *counts);
