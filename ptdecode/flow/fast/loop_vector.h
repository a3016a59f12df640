/* SPDX-License-Identifier: MIT */
/*
 * The inner loop for groups of lanes. It takes the same steps as loop.c. Memory is reached one lane at a time: gathers
 * are slower than that on most processors.
 *
 * A step is one dependency chain, of more instructions than the processor can keep waiting. So it is cut into five
 * stages, and each turn of the loop takes every stage once, for five different groups. What a stage needs is then ready
 * from the turn before, in registers, and the stages that load and store overlap with those that compute.
 */
#pragma once

#include "ptdecode/flow/fast/vector_tokens.h"

enum {
	MIN_TURNS = 4, /* from one step of a group to its next: the first stage follows the last within a turn */
	HASHED_GROUPS = MAX_LANES / GROUP_LANES,
};

struct loop_constants {
	struct fast_cache *cache;
	const char *table;
	char *slow_states;
	unsigned shift;
	bool prefetches; /* cache_is_large() */
	size_t *stopped; /* how many lanes have, in this burst */
};

INLINE const struct transition *entry_of(const struct loop_constants *loop, const struct lane_group *group, unsigned i)
{
	return (const struct transition *)(loop->table + group->entry.of[i]);
}

INLINE node_id *top_of(const struct loop_constants *loop, const struct lane_group *group, unsigned i)
{
	return (node_id *)(loop->slow_states + group->top.of[i]);
}

/* What is in each lane's home slot, and the node under the top of its stack. */
struct entries {
	words node, path, tip_low, tip_high, key, effect;
	words caller;
};

_Static_assert(MAX_PUSHES == 2 && offsetof(struct transition, path) == 12 && offsetof(struct transition, key) == 24,
	       "as it is loaded here");

/* An entry is copied to its lane's stack before it is known to match, while it is in a register. */
INLINE struct entries load_entries(const struct loop_constants *loop, const struct lane_group *group)
{
	pairs lower[4], upper[4], callers[4];
	UNROLLED(place, 4) {
		node_id *tops[QUADS];
		__m256i entries[QUADS];
		UNROLLED(quad, QUADS)
			tops[quad] = top_of(loop, group, 4 * quad + place);
		callers[place] = load_words_before(tops);
		UNROLLED(quad, QUADS) {
			entries[quad] = _mm256_load_si256((const __m256i *)entry_of(loop, group, 4 * quad + place));
			_mm_storeu_si128((__m128i *)tops[quad], _mm256_castsi256_si128(entries[quad]));
		}
		split_halves(entries, &lower[place], &upper[place]);
	}
	struct four_words first = transpose_quads(lower), last = transpose_quads(upper);
	return (struct entries){
		first.at[2], first.at[3], last.at[0], last.at[1], last.at[2], last.at[3], transpose_quads(callers).at[0]
	};
}

/*
 * `effect` has a struct effect for each lane, or 0 for one that takes no transition. The lowest byte of `passed` is how
 * far the lane has read beside the TIP that it uses.
 */
INLINE void apply_effects(struct lane_group *group, words effect, words passed, enum flow_detail detail)
{
	words growth = (words)((signed_words)(effect << 8) >> 24);
	words below_peak = greater(group->below_peak.all, effect >> 12 & 0xf) - growth;
	group->top.all += growth * (uint32_t)sizeof(node_id);
	group->below_peak.all =
		choose(is_greater(every_lane(), below_peak, ALL(RETURN_STACK_DEPTH)), ALL(TOO_FAR_BELOW), below_peak);

	words branches = detail == FLOW_CALLS ? (effect >> 24) % USED_TIP + (effect >> 31) : ALL(0);
	group->counts.all += branches << BRANCHES_SHIFT | (effect & COUNTED_INSTRUCTIONS);

	words tip_size = group->packets.all >> 8 & (words)((signed_words)effect >> 31);
	words bytes = (passed + tip_size) & 0xff;
	group->next.half[0] += UNPACK(lo, 32, bytes, ALL(0));
	group->next.half[1] += UNPACK(hi, 32, bytes, ALL(0));
}

/* Takes the entries that match their tokens, and notes the lanes that missed. */
INLINE void take_entries(struct lane_group *group, const struct entries *entries, enum flow_detail detail,
			 enum loop_reach reach)
{
	struct token_tips tips = tips_of(group, reach);
	words differences =
		(entries->tip_low ^ tips.low) | (entries->tip_high ^ tips.high) | (entries->key ^ group->key.all);
	lane_mask matches = is_equal(every_lane(), differences, ALL(0));
	group->missed = group->busy & ~mask_bits(matches);

	words effect = only_where(matches, entries->effect);
	words node = choose(is_greater(every_lane(), ALL(0), effect << 8), entries->caller, entries->node);
	group->node.all = choose(matches, node | (effect & 0xff000000), group->key.all >> KEY_NODE_SHIFT);
	if (detail != FLOW_TOTALS)
		group->paths[group->rows++].all = entries->path;
	apply_effects(group, effect, group->packets.all, detail);
}

static TARGET void take_slow_step(const struct loop_constants *loop, struct lane_group *group, unsigned i)
{
	struct simd_lane *lane = &group->lanes[i];
	store_lane(loop->cache, group, i);
	log_earlier_rows(group, i);
	*lane->top = group->node.of[i];

	enum lane_kind kind = lane->slow->kind;
	lane_slow_step(lane);
	if (lane->slow->status == LANE_RUNNING || lane_start_next_segment(lane, kind)) {
		load_lane(loop->cache, group, i, lane);
	} else {
		load_idle_lane(loop->cache, group, i);
		++*loop->stopped;
	}
}

/* Completes the step for the lanes that missed. */
static TARGET __attribute__((noinline)) void resolve_misses(const struct loop_constants *loop, struct lane_group *group)
{
	struct fast_cache *cache = loop->cache;
	struct token_tips tips = tips_of(group, REACH_GENERAL);
	words effects = ALL(0);
	for (; group->missed; group->missed &= group->missed - 1) {
		unsigned i = (unsigned)__builtin_ctz(group->missed);
		struct token token = { (uint64_t)tips.high[i] << 32 | tips.low[i], group->key.of[i] };
		const struct transition *transition =
			transitions_get(&cache->transitions, &cache->graph, &group->lanes[i].slow->view, token);
		if (!transition) {
			take_slow_step(loop, group, i);
			continue;
		}
		node_id *top = top_of(loop, group, i);
		copy_to_stack(top, transition);
		if (group->rows)
			group->paths[group->rows - 1].of[i] = transition->path;

		/* A load of a whole vector would have to wait for a store to one of its lanes. */
		uint32_t effect = effect_word(transition->effect);
		effects = choose(only_lane(i), ALL(effect), effects);
		group->node.all = choose(only_lane(i), ALL(top[transition->effect.growth] | (effect & 0xff000000)),
					 group->node.all);
	}
	apply_effects(group, effects, ALL(0), cache->transitions.plan->detail);
}

INLINE void prefetch_entries(const struct loop_constants *loop, const struct lane_group *group)
{
	UNROLLED(i, GROUP_LANES)
		__builtin_prefetch(entry_of(loop, group, i));
}

INLINE void prefetch_for_misses(const struct loop_constants *loop, const struct lane_group *group)
{
	for (unsigned missed = group->missed; missed; missed &= missed - 1) {
		unsigned i = (unsigned)__builtin_ctz(missed);
		transitions_prefetch(&loop->cache->graph, entry_of(loop, group, i), group->node.of[i]);
	}
}

/* The group that each stage has just been taken for, or NULL, and what it left for the next. */
struct pipeline {
	struct lane_group *loaded, *read, *looked_up;
	struct four_words trace;
	struct after_tnts after_tnts;
	struct entries entries;
};

/*
 * Takes all stages but the first, the latest first. The groups in `hashed`, by turn, wait `delay` turns more before
 * their entries are loaded.
 */
INLINE void advance_pipeline(const struct loop_constants *loop, struct pipeline *line, struct lane_group **hashed,
			     size_t turn, size_t delay, enum flow_detail detail, enum loop_reach reach)
{
	if (LIKELY(line->looked_up)) {
		take_entries(line->looked_up, &line->entries, detail, reach);
		if (loop->prefetches)
			prefetch_for_misses(loop, line->looked_up);
	}
	if (LIKELY(line->looked_up = hashed[(turn - 1 - delay) % HASHED_GROUPS]))
		line->entries = load_entries(loop, line->looked_up);
	if (LIKELY(hashed[turn % HASHED_GROUPS] = line->read)) {
		find_tokens(line->read, &line->after_tnts, loop->shift, reach);
		if (loop->prefetches)
			prefetch_entries(loop, line->read);
	}
	if (LIKELY(line->read = TAKE(line->loaded)))
		line->after_tnts = read_tnts(line->read, &line->trace, reach);
}

/* Each round starts a step in every group, but the last, which lets those under way finish. */
INLINE void run(const struct loop_constants *shared, struct lane_group *groups, size_t count, enum flow_detail detail,
		enum loop_reach reach)
{
	const struct loop_constants loop = *shared;
	const size_t turns = MAX(count, MIN_TURNS);
	/* Of the turns to spare, one is for prefetch_for_misses() and the rest are for prefetch_entries(). */
	const size_t delay = loop.prefetches ? turns - MIN(turns, MIN_TURNS + 1) : 0;
	struct pipeline line = { 0 };
	struct lane_group *hashed[HASHED_GROUPS] = { 0 };
	size_t turn = 0;
	for (unsigned round = 0, rounds = BURST; round <= rounds; round++) {
		/* Once a quarter of the lanes are idle, it pays to put the rest in fewer groups. */
		if (*loop.stopped >= count * GROUP_LANES / 4)
			rounds = round;
		for (size_t i = 0; i < turns; i++) {
			advance_pipeline(&loop, &line, hashed, turn++, delay, detail, reach);
			if (UNLIKELY(i >= count))
				continue;
			struct lane_group *group = &groups[i];
			if (UNLIKELY(group->missed))
				resolve_misses(shared, group);
			if (detail != FLOW_TOTALS && UNLIKELY(group->rows == GROUP_LANES))
				log_rows(group);
			if (UNLIKELY(round == rounds))
				continue;
			/* There are more lanes than the processor's prefetcher can follow. */
			__builtin_prefetch(group->next.at[round % GROUP_LANES] + 3 * CACHE_LINE);
			line.trace = load_trace(line.loaded = group);
		}
	}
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
		.prefetches = cache_is_large(cache),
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
