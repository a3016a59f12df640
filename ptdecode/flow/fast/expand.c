/* SPDX-License-Identifier: MIT */
/* Turns logged steps back into the blocks or transfers of their paths. */
#include <errno.h>

#include "base/macro.h"
#include "ptdecode/flow/fast/fast.h"
#include "ptdecode/flow/fast/path.h"

/*
 * A copy of fixed size has no branch to mispredict, and these are nearly always enough. It may read past the path,
 * which transitions_seal() allows for.
 */
enum {
	USUAL_BLOCKS = 16,
	USUAL_TRANSFERS = 3,
	PREFETCH_DISTANCE = 16, /* in steps */
};

static inline const struct block_path *path_of(const uint64_t *paths, const struct logged_step *step,
					       const struct logged_step *last, bool has_transfers)
{
	const struct block_path *ahead = path_at(paths, step[MIN(last - step, PREFETCH_DISTANCE)].path);
	const char *items = has_transfers ? (const char *)path_start(ahead, paths) : (const char *)ahead;
	if (has_transfers)
		__builtin_prefetch(ahead);
	__builtin_prefetch(items);
	__builtin_prefetch(items + CACHE_LINE);
	return path_at(paths, step->path);
}

/* Returns how many blocks it wrote. */
static size_t expand_blocks(struct flow_block **blocks, const struct segment_result *result,
			    const struct step_range *range)
{
	const uint64_t *paths = result->paths;
	const struct logged_step *step = result->steps.items + range->first_step, *last = VEC_LAST(&result->steps);
	struct flow_block **next = blocks;
	for (const struct logged_step *end = step + range->step_count; step < end; step++) {
		const struct block_path *path = path_of(paths, step, last, false);
		size_t count = path->count;
		memcpy(next, path->items, USUAL_BLOCKS * sizeof(*next));
		if (UNLIKELY(count > USUAL_BLOCKS))
			memcpy(next, path->items, MAX_PATH_BLOCKS * sizeof(*next));
		next += count;
	}
	return (size_t)(next - blocks);
}

/* Returns where the next transfer goes. `unreported` instructions came between the transfer before and this step. */
static inline struct flow_transfer *expand_step(struct flow_transfer *next, const uint64_t *paths,
						const struct block_path *path, uint32_t unreported, uint64_t arrival)
{
	const struct flow_transfer *items = path_transfers(path, paths);
	uint32_t count = path->count, returns = path->returns;
	uint32_t first_instructions = items->instructions + unreported;

	memcpy(next, items, USUAL_TRANSFERS * sizeof(*next));
	for (size_t i = USUAL_TRANSFERS; UNLIKELY(i < count); i++)
		next[i] = items[i];
	/* With no transfer, or no return, these stores land past the end, where they do no harm. */
	next->instructions = first_instructions;
	next[count - returns].to = arrival;
	return next + count;
}

static size_t expand_transfers(struct flow_transfer *transfers, const struct segment_result *result,
			       const struct step_range *range)
{
	const uint64_t *paths = result->paths;
	const struct logged_step *step = result->steps.items + range->first_step, *last = VEC_LAST(&result->steps);
	struct flow_transfer *next = transfers;
	uint32_t unreported = range->unreported;

	for (size_t i = 0; i < range->step_count; i++) {
		const struct block_path *path = path_of(paths, step + i, last, true);
		uint32_t left = (unreported & -!path->count) + path->trailing_instructions;
		next = expand_step(next, paths, path, TAKE_AND_SET(unreported, left), step_arrival(result, range, i));
	}
	return (size_t)(next - transfers);
}

struct kept_step {
	uint32_t index; /* in `steps` */
	uint32_t start; /* instructions in all the steps before it, kept or not */
};

/*
 * For a sink that only wants to know which calls are open: see flow_sink.is_skippable. Lists the steps that are left
 * when skippable calls that returned are taken out, and always the last step. Returns how many.
 *
 * Calls and returns come in no order that the processor could predict, so the loop does not branch on them. It writes
 * every step to kept[count], and keeps it by raising `count`. A return lowers `count` to what it was before the
 * matching call, which drops that call and all since. For example:
 *
 *   index  step             stores              count  depth  kept afterwards
 *   0      main calls f     kept_before[1] = 0  1      1      0
 *   1      branches in f    kept_before[2] = 1  1      1      0
 *   2      f calls g        kept_before[2] = 1  2      2      0 2
 *   3      g returns        kept_before[3] = 2  1      1      0       count = kept_before[2]
 *   4      f calls h        kept_before[2] = 1  2      2      0 4
 *   5      the last step                                      0 4 5
 *
 * Steps 1 and 3 open no call, so what they store is overwritten before it is read. All ones never wins the MIN(), and
 * so stands for "drop nothing":
 *
 * - in kept_before[0], for a return whose call came before these steps, or before one that is not skippable;
 * - in kept_before[depth + 1], for a step that jumps to another function before its call, since the jump has to stay;
 * - in kept_before[depth + 2], for the inner of two calls in one step, which has to stay while the outer is open;
 * - in `returns - 1`, for a step that does not return.
 */
static size_t skip_returned_calls(struct kept_step *kept, const uint64_t *paths, const struct logged_step *steps,
				  uint32_t step_count)
{
	/* For the open call at each depth, how many steps are kept once it has returned. */
	uint32_t kept_before[MAX_RANGE_STEPS * MAX_PUSHES + 1];
	kept_before[0] = UINT32_MAX;

	uint32_t count = 0, instructions = 0;
	ptrdiff_t depth = 0;
	for (uint32_t index = 0; index < step_count - 1; index++) {
		const struct block_path *path = path_at(paths, steps[index].path);
		kept[count] = (struct kept_step){ index, instructions };
		instructions += path->instructions;
		if (UNLIKELY(path->is_unusual)) {
			count++;
			depth = 0;
			continue;
		}

		kept_before[depth + 1] = count | (uint32_t)path->jumps_first;
		kept_before[depth + 2] = UINT32_MAX;
		bool changes_stack = path->growth | path->jumps_first;
		count = MIN(count + changes_stack, kept_before[depth] | (path->returns - 1U));
		depth = MAX(depth + path->growth, 0);
	}
	kept[count] = (struct kept_step){ step_count - 1, instructions };
	return count + 1;
}

static size_t expand_open_calls(struct flow_transfer *transfers, const struct segment_result *result,
				const struct step_range *range)
{
	const struct logged_step *steps = result->steps.items + range->first_step;
	struct kept_step kept[MAX_RANGE_STEPS];
	size_t count = skip_returned_calls(kept, result->paths, steps, range->step_count);

	struct flow_transfer *next = transfers;
	uint32_t reported = -range->unreported;
	for (size_t i = 0; i < count; i++) {
		const struct logged_step *step = &steps[kept[i].index];
		const struct block_path *path = path_at(result->paths, step->path);
		next = expand_step(next, result->paths, path, kept[i].start - reported,
				   step_arrival(result, range, kept[i].index));
		reported = kept[i].start + path->instructions - path->trailing_instructions;
	}
	return (size_t)(next - transfers);
}

bool fast_expand_onto(transfer_list *transfers, const struct segment_result *result, const struct step_range *range)
{
	if (!VEC_RESERVE(transfers, (size_t)range->step_count * MAX_PATH_BLOCKS + 1))
		return false;
	transfers->count += expand_transfers(transfers->items + transfers->count, result, range);
	return true;
}

int fast_expand(const struct segment_result *result, const struct step_range *range, const struct flow_sink *sink,
		transfer_list *transfers, block_list *blocks)
{
	size_t room = (size_t)range->step_count * MAX_PATH_BLOCKS + 1;
	if (sink->detail == FLOW_CALLS ? !VEC_RESERVE(transfers, room) : !VEC_RESERVE(blocks, room))
		return -ENOMEM;
	if (sink->detail != FLOW_CALLS)
		return (int)expand_blocks(blocks->items, result, range);
	bool skips = sink->is_skippable && !sink->call_form;
	return (int)(skips ? expand_open_calls : expand_transfers)(transfers->items, result, range);
}
