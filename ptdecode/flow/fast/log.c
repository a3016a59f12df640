/* SPDX-License-Identifier: MIT */
/* Hands the steps that a lane logged to its result, or counts them. */
#include "base/macro.h"
#include "ptdecode/flow/fast/lane.h"
#include "ptdecode/input/search.h"

/*
 * A range has to end with a transfer, since the builder counts the instructions after the last one. Drops the steps
 * that follow it, adds their instructions to the builder's count, and returns how many steps are left.
 */
static uint32_t keep_to_last_transfer(struct slow_state *slow, const struct logged_step *steps, uint32_t count)
{
	const uint64_t *paths = slow->cache->transitions.paths;
	struct result_builder *builder = &slow->builder;
	builder->last_block = *path_last_block(path_at(paths, steps[count - 1].path), paths);

	uint32_t trailing = 0;
	for (; count; count--) {
		const struct block_path *path = path_at(paths, steps[count - 1].path);
		trailing += path->trailing_instructions;
		if (path->count)
			break;
	}
	builder->unreported = trailing + (count ? 0 : builder->unreported);
	return count;
}

static void count_later(struct slow_state *slow, const struct logged_step *steps, uint32_t count)
{
	if (!VEC_RESERVE(&slow->uncounted, count)) {
		slow->builder.out->out_of_memory = true;
		return;
	}
	memcpy(slow->uncounted.items + slow->uncounted.count, steps, count * sizeof(*steps));
	slow->uncounted.count += count;
}

static void add_range(struct simd_lane *lane, uint32_t count)
{
	struct slow_state *slow = lane->slow;
	struct segment_result *out = slow->builder.out;
	const struct logged_step *steps = out->steps.items + out->steps.count;
	const uint64_t *paths = slow->cache->transitions.paths;
	struct step_range range = { .position = result_position(out),
				    .first_step = out->steps.count,
				    .step_count = count,
				    .unreported = slow->builder.unreported,
				    .first_branch = slow->flushed_branch };
	if (slow->builder.plan->detail == FLOW_CALLS) {
		range.step_count = keep_to_last_transfer(slow, steps, count);
		range.arrival = range.step_count < count
					? *path_start(path_at(paths, steps[range.step_count].path), paths)
					: slow->cache->graph.nodes[*lane->top].ip;
	}
	if (slow->builder.plan->counts_with_calls && range.step_count < count)
		count_later(slow, steps + range.step_count, count - range.step_count);

	out->paths = paths;
	out->steps.count += range.step_count;
	out->out_of_memory |= range.step_count && !VEC_PUSH(&out->ranges, range);
}

/* Tells the builder the time of the last branch that the lane has taken. */
static void pass_marks(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	const struct segment_result *out = slow->builder.out;
	slow->flushed_branch = lane->branch;
	if (slow->next_mark == out->marks.count || out->marks.items[slow->next_mark].branch >= lane->branch)
		return;
	slow->next_mark += COUNT_UP_TO(out->marks.items + slow->next_mark, out->marks.count - slow->next_mark, branch,
				       lane->branch - 1);
	builder_tick_to(&slow->builder, out->marks.items[slow->next_mark - 1].time);
}

void lane_flush_log(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	if (!lane->instructions)
		return;

	step_list *steps = slow->steps;
	uint32_t count = (uint32_t)(lane->log - (steps->items + steps->count));
	if (builder_account(&slow->builder, TAKE_AND_SET(lane->instructions, 0))) {
		if (plan_is_ordered(slow->builder.plan))
			add_range(lane, count);
		else
			steps->count += count;
	}
	lane->log = steps->items + steps->count;
	slow->gaps.resume_ip = 0;
	pass_marks(lane);
}

void lane_prefetch_flush(const struct simd_lane *lane)
{
	const struct transitions *transitions = &lane->slow->cache->transitions;
	if (transitions->plan->detail != FLOW_CALLS || !lane->instructions)
		return;
	const struct block_path *last = path_at(transitions->paths, lane->log[-1].path);
	__builtin_prefetch(last);
	__builtin_prefetch(path_last_block(last, transitions->paths));
}

void lane_count_branch(struct simd_lane *lane)
{
	lane_flush_log(lane);
	lane->branch++;
	pass_marks(lane);
}

void lane_mark_time(struct simd_lane *lane)
{
	const struct result_builder *builder = &lane->slow->builder;
	struct time_mark mark = { builder_clock_time(builder), lane->branch };
	builder->out->out_of_memory |= mark.time > builder->time && !VEC_PUSH(&builder->out->marks, mark);
}

void lane_defer_marks(struct simd_lane *lane, uint32_t branch)
{
	struct slow_state *slow = lane->slow;
	const struct segment_result *out = slow->builder.out;
	for (; slow->next_deferrable < out->marks.count; slow->next_deferrable++) {
		struct time_mark *mark = &out->marks.items[slow->next_deferrable];
		if (mark->branch > branch + lane->bit_count)
			return;
		mark->branch = MIN(mark->branch, branch);
	}
}

static uint64_t checksum_steps(const struct slow_state *slow)
{
	uint64_t sum = 0;
	VEC_FOREACH(step, &slow->uncounted) {
		const struct block_path *path = path_at(slow->cache->transitions.paths, step->path);
		const uint32_t *edges = (const uint32_t *)path->items;
		for (unsigned i = 0; i < path->count; i++)
			sum += block_checksum(slow->cache->graph.blocks[edges[i] >> 1], edges[i] & 1);
		sum += path->has_target ? slow->cache->graph.nodes[edges[path->count]].ip : 0;
	}
	return sum;
}

void lane_count_steps(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	if (slow->builder.plan->counts_with_calls) {
		call_counts_add_steps(&slow->cache->transitions.call_counts, &slow->uncounted);
		call_counts_add_steps(&slow->cache->transitions.call_counts, slow->steps);
		slow->cache->counted_steps += slow->uncounted.count + slow->steps->count;
		return;
	}

	uint64_t *paths = slow->cache->transitions.paths;
	const step_list steps = slow->uncounted;
	for (size_t i = 0; i < steps.count; i++)
		path_at(paths, steps.items[i].path)->executed++;
	slow->cache->counted_steps += steps.count;
	if (slow->builder.plan->options.verify)
		slow->builder.out->counts_checksum += checksum_steps(slow);
}
