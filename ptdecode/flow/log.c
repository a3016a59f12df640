/* SPDX-License-Identifier: MIT */
/* Hands the steps that a lane logged to its transcript, or counts them. */
#include "base/macro.h"
#include "ptdecode/flow/lane.h"

/* The narrator has to know what ran since the last hop, so the steps after that are dropped and told instead. */
static uint32_t keep_to_last_hop(struct walker *walker, const struct step *steps, uint32_t count)
{
	const uint64_t *passages = walker->cache->transitions.passages;
	struct narrator *narrator = &walker->narrator;
	narrator->last_block = *passage_last_block(passage_at(passages, steps[count - 1].passage));

	uint32_t trailing = 0;
	for (; count; count--) {
		const struct passage *passage = passage_at(passages, steps[count - 1].passage);
		trailing += passage->trailing_instructions;
		if (passage->count)
			break;
	}
	narrator->unreported = trailing + (count ? 0 : narrator->unreported);
	return count;
}

static void add_stride(struct walker *walker, uint32_t count)
{
	struct transcript *out = walker->narrator.out;
	struct stride stride = { transcript_position(out), out->steps.count, count, walker->narrator.unreported };
	if (walker->cache->transitions.plan->detail == FLOW_CALLS)
		stride.step_count = keep_to_last_hop(walker, out->steps.items + out->steps.count, count);

	out->passages = walker->cache->transitions.passages;
	out->nodes = walker->cache->graph.nodes;
	out->steps.count += stride.step_count;
	out->out_of_memory |= stride.step_count && !VEC_PUSH(&out->strides, stride);
}

void lane_settle(struct lane *lane)
{
	struct walker *walker = lane->walker;
	if (!lane->instructions)
		return;

	step_list *steps = walker->steps;
	uint32_t count = (uint32_t)(lane->log - (steps->items + steps->count));
	if (narrator_account(&walker->narrator, TAKE_AND_SET(lane->instructions, 0))) {
		if (plan_is_ordered(walker->narrator.plan))
			add_stride(walker, count);
		else
			steps->count += count;
	}
	lane->log = steps->items + steps->count;
}

static uint64_t checksum_steps(const struct walker *walker)
{
	uint64_t sum = 0;
	VEC_FOREACH(step, &walker->uncounted) {
		const struct passage *passage = passage_at(walker->cache->transitions.passages, step->passage);
		const uint32_t *moves = (const uint32_t *)passage->items;
		for (unsigned i = 0; i < passage->count; i++)
			sum += block_checksum(walker->cache->graph.blocks[moves[i] >> 1], moves[i] & 1);
	}
	return sum;
}

void lane_count_steps(struct lane *lane)
{
	struct walker *walker = lane->walker;
	uint64_t *passages = walker->cache->transitions.passages;
	const step_list steps = walker->uncounted;
	for (size_t i = 0; i < steps.count; i++)
		passage_at(passages, steps.items[i].passage)->times++;
	walker->cache->counted_steps += steps.count;
	if (walker->narrator.plan->options.verify)
		walker->narrator.out->counts_checksum += checksum_steps(walker);
}
