/* SPDX-License-Identifier: MIT */
/* Turns the steps that a lane logged into counts, hops or blocks. */
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/lane.h"

static void add_blocks(struct walker *walker, const struct step *step, const struct step *end)
{
	/* A copy of fixed size is quicker than one of the right size, and nearly always enough. */
	enum {
		USUAL_MOST = 8
	};
	struct transcript *out = walker->narrator.out;
	if (!VEC_RESERVE(&out->blocks, (size_t)(end - step) * MAX_MOVES)) {
		out->out_of_memory = true;
		return;
	}

	struct flow_block **next = out->blocks.items + out->blocks.count;
	for (; step < end; step++) {
		const struct passage *passage = passage_at(&walker->cache->transitions, step->passage);
		memcpy(next, passage->items, USUAL_MOST * sizeof(*next));
		if (UNLIKELY(passage->count > USUAL_MOST))
			memcpy(next, passage->items, passage->count * sizeof(*next));
		next += passage->count;
	}
	out->blocks.count = (size_t)(next - out->blocks.items);
}

static void complete_return(struct walker *walker, struct flow_hop *hop, node_id arrived)
{
	struct graph *graph = &walker->cache->graph;
	const struct flow_block *block = graph->blocks[arrived];
	if (LIKELY(block)) {
		hop->to = block->ip;
		hop->to_function = block->function;
		hop->to_entry = block->ip - block->mapping->bias == block->function->start;
		return;
	}
	uint32_t instructions = hop->instructions;
	hop_describe(hop, hop->from, BRANCHED, graph->nodes[arrived].ip, walker->narrator.space);
	hop->instructions = instructions;
}

static void add_hops(struct walker *walker, const struct step *step, const struct step *end)
{
	struct narrator *narrator = &walker->narrator;
	struct transcript *out = narrator->out;
	if (!VEC_RESERVE(&out->hops, (size_t)(end - step) * MAX_MOVES)) {
		out->out_of_memory = true;
		return;
	}

	struct flow_hop *next = out->hops.items + out->hops.count;
	uint32_t unreported = narrator->unreported;
	const struct passage_hops *items = NULL;
	for (; step < end; step++) {
		const struct passage *passage = passage_at(&walker->cache->transitions, step->passage);
		items = (const struct passage_hops *)passage->items;
		if (passage->count) {
			for (unsigned i = 0; i < passage->count; i++)
				next[i] = items->hops[i];
			next->instructions += TAKE_AND_SET(unreported, 0);
			next += passage->count;
			if (passage->returns)
				complete_return(walker, next - 1, step->arrived);
		}
		unreported += passage->trailing_instructions;
	}
	out->hops.count = (size_t)(next - out->hops.items);
	narrator->unreported = unreported;
	if (items)
		narrator->last_block = items->last_block;
}

void lane_settle(struct lane *lane)
{
	struct walker *walker = lane->walker;
	if (!lane->instructions)
		return;

	struct step *first = walker->steps.items + walker->steps.count;
	if (narrator_account(&walker->narrator, TAKE_AND_SET(lane->instructions, 0))) {
		switch (walker->cache->transitions.detail) {
		case FLOW_TOTALS:
			break;
		case FLOW_COUNTS:
			walker->steps.count += (size_t)(lane->log - first);
			break;
		case FLOW_CALLS:
			add_hops(walker, first, lane->log);
			break;
		case FLOW_BLOCKS:
			add_blocks(walker, first, lane->log);
			break;
		}
	}
	lane->log = walker->steps.items + walker->steps.count;
}

static uint64_t checksum_steps(const struct walker *walker)
{
	uint64_t sum = 0;
	VEC_FOREACH(step, &walker->steps) {
		const struct passage *passage = passage_at(&walker->cache->transitions, step->passage);
		const uint32_t *moves = (const uint32_t *)passage->items;
		for (unsigned i = 0; i < passage->count; i++)
			sum += block_checksum(walker->cache->graph.blocks[moves[i] >> 1], moves[i] & 1);
	}
	return sum;
}

void lane_count_steps(struct lane *lane)
{
	struct walker *walker = lane->walker;
	const struct transitions *transitions = &walker->cache->transitions;
	for (size_t i = 0; i < walker->steps.count; i++)
		passage_at(transitions, walker->steps.items[i].passage)->times++;
	walker->cache->counted_steps += walker->steps.count;
	if (walker->narrator.plan->options.verify)
		walker->narrator.out->counts_checksum += checksum_steps(walker);
}
