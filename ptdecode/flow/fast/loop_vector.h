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

/* `effect` has a struct effect for each lane, or 0 for one that stays where it is. */
INLINE void apply_effects(struct lane_group *group, words effect, enum flow_detail detail)
{
	words growth = (words)((signed_words)(effect << 8) >> 24);
	words below_peak = greater(group->below_peak.all, effect >> 12 & 0xf) - growth;
	group->top.all += growth * (uint32_t)sizeof(node_id);
	group->below_peak.all =
		choose(is_greater(every_lane(), below_peak, ALL(RETURN_STACK_DEPTH)), ALL(TOO_FAR_BELOW), below_peak);

	words branches = detail == FLOW_CALLS ? (effect >> 24) % USED_TIP + (effect >> 31) : ALL(0);
	group->counts.all += branches << BRANCHES_SHIFT | (effect & COUNTED_INSTRUCTIONS);

	words tip_size = group->packets.all >> 8 & (words)((signed_words)effect >> 31);
	words bytes = choose(is_equal(every_lane(), effect, ALL(0)), ALL(0), (group->packets.all + tip_size) & 0xff);
	group->next.half[0] += UNPACK(lo, 32, bytes, ALL(0));
	group->next.half[1] += UNPACK(hi, 32, bytes, ALL(0));
}

/* Takes the entries that match their tokens, but for their effects, which it returns. Notes the lanes that missed. */
INLINE words take_entries(struct lane_group *group, const struct entries *entries, enum flow_detail detail,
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
	return effect;
}

static TARGET void take_slow_step(const struct loop_constants *loop, struct lane_group *group, unsigned i)
{
	struct simd_lane *lane = &group->lanes[i];
	store_lane(loop->cache, group, i);
	log_earlier_rows(group, i);
	lane->next += (uint8_t)group->packets.of[i];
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

/* Does for a lane that missed what take_entries() would have, or else takes a slow step. */
static __attribute__((noinline)) void resolve_miss(const struct loop_constants *loop, struct lane_group *group,
						   unsigned i)
{
	struct fast_cache *cache = loop->cache;
	const struct transition *transition =
		transitions_get(&cache->transitions, &cache->graph, &group->lanes[i].slow->view, token_of(group, i));
	if (!transition) {
		take_slow_step(loop, group, i);
		return;
	}
	node_id *top = (node_id *)(loop->slow_states + group->top.of[i]);
	copy_to_stack(top, transition);
	group->node.of[i] = top[transition->effect.growth] | (uint32_t)transition->effect.used << 24;
	group->effect.of[i] = effect_word(transition->effect);
	if (group->rows)
		group->paths[group->rows - 1].of[i] = transition->path;
}

static TARGET __attribute__((noinline)) void resolve_misses(const struct loop_constants *loop, struct lane_group *group)
{
	group->effect.all = ALL(0);
	for (; group->missed; group->missed &= group->missed - 1)
		resolve_miss(loop, group, (unsigned)__builtin_ctz(group->missed));
	apply_effects(group, group->effect.all, loop->cache->transitions.plan->detail);
}

INLINE void log_if_full(struct lane_group *group, enum flow_detail detail)
{
	if (detail != FLOW_TOTALS && UNLIKELY(group->rows == GROUP_LANES))
		log_rows(group);
}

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

/* Each round starts a step in every group, but the last, which lets those under way finish. */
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
	if (loop->prefetches)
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
