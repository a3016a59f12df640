/* SPDX-License-Identifier: MIT */
/* Looks up the tokens of a group and takes their transitions: the last two stages of a step, and what a miss needs. */
#pragma once

#include "ptdecode/flow/fast/vector/tokens.h"

struct loop_constants {
	struct fast_cache *cache;
	const char *table;
	char *slow_states;
	unsigned shift;
	size_t *stopped; /* how many lanes have, in this burst */
};

INLINE const struct transition *entry_of(const struct loop_constants *loop, const struct lane_group *group, unsigned i)
{
	return (const struct transition *)(loop->table + group->entry.of[i]);
}

static inline node_id *top_of(const struct loop_constants *loop, const struct lane_group *group, unsigned i)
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
	node_id *top = top_of(loop, group, i);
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
