/* SPDX-License-Identifier: MIT */
/*
 * The inner loop for groups of lanes. It takes the same steps as fast/loop.c. Memory is reached one lane at a time:
 * gathers are slower than that on most processors.
 *
 * A step is one dependency chain, of more instructions than the processor can keep waiting. So it is cut into five
 * stages, with other groups' work between them: load the trace, read TNTs, find the token, load its entry, and take
 * that.
 */
#pragma once

#include "ptdecode/flow/fast/vector/entries.h"

enum {
	MIN_TURNS = 4, /* from one step of a group to its next: the first stage follows the last within a turn */
};

INLINE struct four_words start_step(const struct lane_group *group, unsigned round)
{
	/* There are more lanes than the processor's prefetcher can follow. */
	__builtin_prefetch(group->next.at[round % GROUP_LANES] + 3 * CACHE_LINE);
	return load_trace(group);
}

/* Once a quarter of the lanes are idle, it pays to put the rest in fewer groups. */
INLINE bool are_many_idle(const struct loop_constants *loop, size_t count)
{
	return *loop->stopped >= count * GROUP_LANES / 4;
}

/*
 * Each turn takes every stage once, for five different groups. What a stage needs is then ready from the turn before,
 * in registers, and the stages that load and store overlap with those that compute. Each round starts a step in every
 * group, but the last, which lets those under way finish.
 */
INLINE void run_pipelined(const struct loop_constants *shared, struct lane_group *groups, size_t count,
			  enum flow_detail detail, enum loop_reach reach)
{
	const struct loop_constants loop = *shared;
	/* The group that each stage has just been taken for, or NULL, and what it left for the next. */
	struct lane_group *loaded = NULL, *read = NULL, *hashed = NULL, *looked_up = NULL;
	struct four_words trace = { 0 };
	struct after_tnts after_tnts = { 0 };
	struct entries entries = { 0 };

	for (unsigned round = 0, rounds = BURST; round <= rounds; round++) {
		rounds = are_many_idle(&loop, count) ? round : rounds;
		for (size_t turn = 0; turn < MAX(count, MIN_TURNS); turn++) {
			if (LIKELY(looked_up))
				apply_effects(looked_up, take_entries(looked_up, &entries, detail, reach), detail);
			if (LIKELY(looked_up = hashed))
				entries = load_entries(&loop, looked_up);
			if (LIKELY(hashed = read))
				find_tokens(hashed, &after_tnts, loop.shift, reach);
			if (LIKELY(read = TAKE(loaded)))
				after_tnts = read_tnts(read, &trace, reach);
			if (UNLIKELY(turn >= count))
				continue;
			if (UNLIKELY(groups[turn].missed))
				resolve_misses(shared, &groups[turn]);
			log_if_full(&groups[turn], detail);
			if (LIKELY(round < rounds))
				trace = start_step(loaded = &groups[turn], round);
		}
	}
}

/* Consecutive groups. */
struct group_span {
	struct lane_group *first, *end;
};

#define EACH_GROUP(group, span) for (struct lane_group * (group) = (span).first; (group) < (span).end; (group)++)

/* The first three stages. Starts to load the entries. */
INLINE void ask_for_entries(const struct loop_constants *loop, struct group_span span, unsigned round,
			    enum loop_reach reach)
{
	struct after_tnts after_tnts[MAX_LANES / GROUP_LANES / 2];
	EACH_GROUP(group, span) {
		struct four_words trace = start_step(group, round);
		after_tnts[group - span.first] = read_tnts(group, &trace, reach);
	}
	EACH_GROUP(group, span)
		find_tokens(group, &after_tnts[group - span.first], loop->shift, reach);
	EACH_GROUP(group, span)
		UNROLLED(i, GROUP_LANES)
			__builtin_prefetch(entry_of(loop, group, i));
}

_Static_assert(MAX_LANES / 2 <= 64, "take_span() must have a bit for each lane");

/* The last two stages. What the misses need starts to load together, so that their waits overlap. */
INLINE void take_span(const struct loop_constants *loop, const struct loop_constants *shared, struct group_span span,
		      enum flow_detail detail, enum loop_reach reach)
{
	uint64_t missed = 0;
	EACH_GROUP(group, span) {
		struct entries entries = load_entries(loop, group);
		group->effect.all = take_entries(group, &entries, detail, reach);
		missed |= (uint64_t)group->missed << (group - span.first) * GROUP_LANES;
	}
	for (uint64_t rest = missed; rest; rest &= rest - 1) {
		unsigned lane = (unsigned)__builtin_ctzll(rest), i = lane % GROUP_LANES;
		const struct lane_group *group = span.first + lane / GROUP_LANES;
		transitions_prefetch(&loop->cache->graph, entry_of(loop, group, i), group->node.of[i]);
	}
	for (; missed; missed &= missed - 1) {
		unsigned lane = (unsigned)__builtin_ctzll(missed);
		resolve_miss(shared, span.first + lane / GROUP_LANES, lane % GROUP_LANES);
	}
	EACH_GROUP(group, span) {
		apply_effects(group, group->effect.all, detail);
		log_if_full(group, detail);
	}
}

/* For large caches: one half of the groups works while the other's entries are on their way. */
INLINE void run_in_halves(const struct loop_constants *shared, struct lane_group *groups, size_t count,
			  enum flow_detail detail, enum loop_reach reach)
{
	const struct loop_constants loop = *shared;
	struct group_span span = { groups, groups + count / 2 }, other = { span.end, groups + count };
	for (unsigned turn = 0, rounds = BURST; turn < 2 * rounds + 2; turn++) {
		if (UNLIKELY(are_many_idle(&loop, count)))
			rounds = MIN(rounds, (turn + 1) / 2);
		if (turn >= 2)
			take_span(&loop, shared, span, detail, reach);
		if (turn < 2 * rounds)
			ask_for_entries(&loop, span, turn / 2, reach);
		span = TAKE_AND_SET(other, span);
	}
}

INLINE void run(const struct loop_constants *loop, struct lane_group *groups, size_t count, enum flow_detail detail,
		enum loop_reach reach)
{
	if (cache_is_large(loop->cache))
		run_in_halves(loop, groups, count, detail, reach);
	else
		run_pipelined(loop, groups, count, detail, reach);
}

/* Has the compiler make a loop for each reach. */
INLINE void run_as_far_as(const struct loop_constants *loop, struct lane_group *groups, size_t count,
			  enum flow_detail detail, enum loop_reach reach)
{
	if (reach == REACH_PLAIN)
		run(loop, groups, count, detail, REACH_PLAIN);
	else if (reach == REACH_EXITS)
		run(loop, groups, count, detail, REACH_EXITS);
	else
		run(loop, groups, count, detail, REACH_GENERAL);
}

static TARGET void run_lanes(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	enum loop_reach reach = lanes->slow->kind != LANE_PLAIN ? REACH_GENERAL
				: cache->saw_exit               ? REACH_EXITS
								: REACH_PLAIN;
	size_t stopped = 0;
	const struct loop_constants loop = {
		.stopped = &stopped,
		.cache = cache,
		.table = (const char *)cache->transitions.table,
		.slow_states = (char *)cache->slow_states,
		.shift = cache->transitions.shift,
	};
	struct lane_group groups[MAX_LANES / GROUP_LANES];
	size_t group_count = ALIGN_UP(count, GROUP_LANES) / GROUP_LANES;
	for (size_t i = 0; i < group_count; i++)
		load_group(cache, &groups[i], lanes + i * GROUP_LANES, count - i * GROUP_LANES);

	enum flow_detail detail = cache->transitions.plan->detail;
	if (detail == FLOW_CALLS)
		run(&loop, groups, group_count, FLOW_CALLS, REACH_PLAIN);
	else if (detail == FLOW_TOTALS)
		run_as_far_as(&loop, groups, group_count, FLOW_TOTALS, reach);
	else
		run_as_far_as(&loop, groups, group_count, FLOW_COUNTS, reach);

	for (size_t i = 0; i < group_count; i++)
		store_group(cache, &groups[i]);
}
