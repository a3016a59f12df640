/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/call_counts.h"

#include "base/table.h"

bool call_counts_add_path(struct call_counts *counts, uint32_t index, const struct path_draft *draft)
{
	if (!TABLE_AT(&counts->executed, index) || !VEC_RESERVE(&counts->edges, 2 + draft->count))
		return false;
	uint32_t *next = counts->edges.items + counts->edges.count;
	*next++ = index;
	*next++ = draft->count;
	for (unsigned i = 0; i < draft->count; i++)
		next[i] = draft->edges[i].from << 1 | draft->edges[i].taken;
	counts->edges.count += 2 + draft->count;
	return true;
}

void call_counts_add_steps(struct call_counts *counts, const step_list *steps)
{
	uint32_t *executed = counts->executed.items;
	const struct logged_step *items = steps->items;
#pragma GCC unroll 4
	for (size_t i = 0, count = steps->count; i < count; i++)
		executed[items[i].path]++;
}

void call_counts_spread(const struct call_counts *counts, const struct graph *graph)
{
	for (size_t at = 0; at < counts->edges.count;) {
		const uint32_t *path = &counts->edges.items[at], *edges = path + 2;
		uint32_t executed = counts->executed.items[path[0]], count = path[1];
		for (uint32_t i = 0; i < count; i++)
			block_count(graph->blocks[edges[i] >> 1], executed, executed & -(edges[i] & 1));
		at += 2 + count;
	}
}

void call_counts_free(struct call_counts *counts)
{
	VEC_FREE(&counts->executed);
	VEC_FREE(&counts->edges);
}
