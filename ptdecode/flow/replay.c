/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/replay.h"

#include <errno.h>
#include <stddef.h>

#include "base/macro.h"
#include "ptdecode/input/search.h"

/*
 * A copy of fixed size has no branch to mispredict, and these are nearly always enough. It may read past the passage,
 * which transitions_seal() allows for.
 */
enum {
	USUAL_BLOCKS = 16,
	USUAL_HOPS = 3,
	PREFETCH_DISTANCE = 16, /* in steps */
};

void unfolded_free(struct unfolded *unfolded)
{
	VEC_FREE(&unfolded->hops);
	VEC_FREE(&unfolded->blocks);
}

static inline const struct passage *passage_of(const uint64_t *passages, const struct step *step,
					       const struct step *last)
{
	const char *ahead = (const char *)passage_at(passages, step[MIN(last - step, PREFETCH_DISTANCE)].passage);
	__builtin_prefetch(ahead);
	__builtin_prefetch(ahead + CACHE_LINE);
	return passage_at(passages, step->passage);
}

/* Each of these returns how many there are. */
static size_t unfold_blocks(struct flow_block **blocks, const struct transcript *transcript,
			    const struct stride *stride)
{
	const uint64_t *passages = transcript->passages;
	const struct step *step = transcript->steps.items + stride->first_step, *last = VEC_LAST(&transcript->steps);
	struct flow_block **next = blocks;
	for (const struct step *end = step + stride->step_count; step < end; step++) {
		const struct passage *passage = passage_of(passages, step, last);
		size_t count = passage->count;
		memcpy(next, passage->items, USUAL_BLOCKS * sizeof(*next));
		if (UNLIKELY(count > USUAL_BLOCKS))
			memcpy(next, passage->items, MAX_MOVES * sizeof(*next));
		next += count;
	}
	return (size_t)(next - blocks);
}

/* Returns where the next hop goes. `unreported` instructions came between the hop before and this step. */
static inline struct flow_hop *unfold_step(struct flow_hop *next, const struct node *nodes, const struct step *step,
					   const struct passage *passage, uint32_t unreported)
{
	const struct flow_hop *items = (const struct flow_hop *)passage->items;
	uint32_t count = passage->count, returns = passage->returns;
	uint32_t first_instructions = items->instructions + unreported;

	memcpy(next, items, USUAL_HOPS * sizeof(*next));
	for (size_t i = USUAL_HOPS; UNLIKELY(i < count); i++)
		next[i] = items[i];
	/* With no hop, or no return, these land past the end. */
	next->instructions = first_instructions;
	next[count - returns].to = nodes[step->arrived & -returns].ip;
	return next + count;
}

static size_t unfold_hops(struct flow_hop *hops, const struct transcript *transcript, const struct stride *stride)
{
	const uint64_t *passages = transcript->passages;
	const struct node *nodes = transcript->nodes;
	const struct step *step = transcript->steps.items + stride->first_step, *last = VEC_LAST(&transcript->steps);
	struct flow_hop *next = hops;
	uint32_t unreported = stride->unreported;

	for (const struct step *end = step + stride->step_count; step < end; step++) {
		const struct passage *passage = passage_of(passages, step, last);
		uint32_t left = (unreported & -!passage->count) + passage->trailing_instructions;
		next = unfold_step(next, nodes, step, passage, TAKE_AND_SET(unreported, left));
	}
	return (size_t)(next - hops);
}

struct kept_step {
	uint32_t index;
	uint32_t start; /* in instructions */
};

/* Keeps the steps that are left when routine calls that returned are taken out, and the last. Returns how many. */
static size_t skim(struct kept_step kept[MAX_STRIDE], const uint64_t *passages, const struct step *steps,
		   uint32_t step_count)
{
	/* For each open call, how many steps are kept once it has returned; all ones if it has to stay. */
	uint32_t kept_before[MAX_STRIDE * MAX_PUSHES + 1];
	kept_before[0] = UINT32_MAX;

	uint32_t count = 0, instructions = 0;
	ptrdiff_t depth = 0;
	for (uint32_t index = 0; index < step_count - 1; index++) {
		const struct passage *passage = passage_at(passages, steps[index].passage);
		const struct nesting *nesting = &passage->nesting;
		kept[count] = (struct kept_step){ index, instructions };
		instructions += passage->instructions;
		if (UNLIKELY(!nesting->is_routine)) {
			count++;
			depth = 0;
			continue;
		}

		kept_before[depth + 1] = count | (uint32_t)nesting->jumps_first;
		kept_before[depth + 2] = UINT32_MAX;
		count = MIN(count + nesting->changes_stack, kept_before[depth] | (passage->returns - 1U));
		depth = MAX(depth + nesting->growth, 0);
	}
	kept[count] = (struct kept_step){ step_count - 1, instructions };
	return count + 1;
}

static size_t skim_hops(struct flow_hop *hops, const struct transcript *transcript, const struct stride *stride)
{
	const struct step *steps = transcript->steps.items + stride->first_step;
	struct kept_step kept[MAX_STRIDE];
	size_t count = skim(kept, transcript->passages, steps, stride->step_count);

	struct flow_hop *next = hops;
	uint32_t reported = -stride->unreported;
	for (size_t i = 0; i < count; i++) {
		const struct step *step = &steps[kept[i].index];
		const struct passage *passage = passage_at(transcript->passages, step->passage);
		next = unfold_step(next, transcript->nodes, step, passage, kept[i].start - reported);
		reported = kept[i].start + passage->instructions - passage->trailing_instructions;
	}
	return (size_t)(next - hops);
}

static int show_stride(struct unfolded *unfolded, const struct flow_sink *sink, const struct transcript *transcript,
		       const struct stride *stride)
{
	size_t room = (size_t)stride->step_count * MAX_MOVES + 1;
	hop_list *hops = &unfolded->hops;
	block_list *blocks = &unfolded->blocks;
	if (sink->detail == FLOW_CALLS ? !VEC_RESERVE(hops, room) : !VEC_RESERVE(blocks, room))
		return -ENOMEM;
	if (sink->detail == FLOW_CALLS)
		return sink->hops(sink->context, hops->items,
				  (sink->is_routine ? skim_hops : unfold_hops)(hops->items, transcript, stride));
	return sink->blocks(sink->context, blocks->items, unfold_blocks(blocks->items, transcript, stride));
}

static int show_items(const struct flow_sink *sink, const struct transcript *transcript, size_t first, size_t count)
{
	if (sink->detail == FLOW_CALLS)
		return sink->hops(sink->context, transcript->hops.items + first, count);
	return sink->blocks(sink->context, transcript->blocks.items + first, count);
}

int replay(struct unfolded *unfolded, const struct flow_sink *sink, const struct transcript *transcript, size_t from,
	   size_t to)
{
	if (from == to || (sink->detail == FLOW_CALLS ? !sink->hops : !sink->blocks))
		return 0;

	/* After the last stride comes an imagined one, at the end. */
	const struct stride beyond = { .position = to, .first_step = transcript->steps.count };
	const struct stride *strides = transcript->strides.items;
	size_t index = from ? COUNT_UP_TO(strides, transcript->strides.count, position, from - 1) : 0;
	int r = 0;
	while (!r && from < to) {
		const struct stride *stride = index < transcript->strides.count ? &strides[index] : &beyond;
		size_t items = MIN(stride->position, to) - from;
		r = items ? show_items(sink, transcript, from - stride->first_step, items)
			  : show_stride(unfolded, sink, transcript, stride);
		from += items ?: stride->step_count;
		index += !items;
	}
	return r;
}
