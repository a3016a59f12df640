/* SPDX-License-Identifier: MIT */
/*
 * The inner loop for a group of lanes at a time. It takes the same steps as loop.c. Memory is reached one lane at a
 * time: gathers are slower than that on most processors.
 *
 * The file that includes this one has defined, for its instruction set:
 *   words, signed_words   32 bits for each of GROUP_LANES lanes
 *   pairs                 the same size, as 64 bits for half of the lanes
 *   lane_mask             a truth for each lane; the tests that give one take a first mask to AND it with
 *   shift_left, _right    which give 0 for a count of 32 or more
 *   LOOK_UP               in a table of up to eight words
 *   load_words, _pairs    one from each lane's own address
 *   upper_halves          the last 16 bytes of each of GROUP_LANES / 4 entries, in one vector
 * and the others that are used below.
 */
#pragma once

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/fast/lane.h"

#define EACH_LANE(i) _Pragma("GCC unroll 16") for (unsigned(i) = 0; (i) < GROUP_LANES; (i)++)

/* A vector that single lanes can be read from too. */
union lane_words {
	words all;
	uint32_t of[GROUP_LANES];
};

/* A pointer for each lane, in the order that unpacking gives. */
union lane_pointers {
	pairs half[2];
	void *at[GROUP_LANES];
};

#define POINTER_OF(pointers, i) ((pointers).at[(i) / 2 % 2 * (GROUP_LANES / 2) + (i) / 4 * 2 + (i) % 2])

/* The fields of eight lanes, side by side. */
struct lane_group {
	union lane_pointers next;
	union lane_pointers log;
	const struct code_view *view[GROUP_LANES];
	union lane_words ip_low, ip_high;
	union lane_words bits, bit_count;
	union lane_words later_bits; /* after the first 32; a plain lane has none */
	union lane_words branch;
	union lane_words passes_exits; /* all ones or none */
	union lane_words asid;         /* the upper 32 bits */
	union lane_words top;          /* in bytes, from the start of the slow states */
	union lane_words node;         /* the node at `top` */
	union lane_words below_peak;
	union lane_words max_below_peak;
	union lane_words instructions; /* since the lane was loaded */
	union lane_words busy; /* all ones, or none in a lane that only fills the group up and stays where it is */

	/* What one stage of a step leaves for the next. */
	words low, high; /* what the TNTs left of eight bytes of trace */
	words tnt_size;  /* in bytes; `next` passes them with the TIP */
	words tip_size;
	words tip_kind; /* in its place in the upper 32 bits */
	union lane_words tip_low, tip_high, key;
	union lane_words entry;  /* in bytes, into the table */
	union lane_words effect; /* a struct effect, or 0 for a lane that takes no transition */
};

/* What a loop takes beside short TNTs and TIPs. Each includes the one before. */
enum loop_reach {
	REACH_PLAIN,
	REACH_EXITS,
	REACH_GENERAL,
};

struct loop_constants {
	struct fast_cache *cache;
	const char *table;
	char *slow_states;
	unsigned shift;
	bool prefetches; /* cache_is_large() */
	struct logged_step *unused_step;
	size_t *stopped; /* how many lanes have, in this burst */
};

static void load_lane(const struct loop_constants *loop, struct lane_group *group, unsigned i,
		      const struct simd_lane *lane)
{
	POINTER_OF(group->next, i) = (void *)lane->next;
	POINTER_OF(group->log, i) = lane->log;
	group->view[i] = &lane->slow->view;
	group->ip_low.of[i] = (uint32_t)lane->last_ip;
	group->ip_high.of[i] = (uint32_t)(lane->last_ip >> 32);
	group->bits.of[i] = (uint32_t)(lane->bits >> 32);
	group->later_bits.of[i] = (uint32_t)lane->bits;
	group->branch.of[i] = lane->branch;
	group->passes_exits.of[i] = -(uint32_t)lane->passes_exits;
	group->bit_count.of[i] = lane->bit_count;
	group->asid.of[i] = (uint32_t)(lane->slow->view.asid >> 32);
	group->top.of[i] = (uint32_t)((char *)lane->top - loop->slow_states);
	group->below_peak.of[i] = lane->below_peak;
	group->max_below_peak.of[i] = lane->max_below_peak;
	group->instructions.of[i] = 0;
	group->node.of[i] = *lane->top;
}

static void load_idle_lane(const struct loop_constants *loop, struct lane_group *group, unsigned i,
			   struct slow_state *slow)
{
	struct simd_lane idle = {
		.next = psb_pattern, .top = slow->stack + STACK_SPARE, .log = loop->unused_step, .slow = slow
	};
	load_lane(loop, group, i, &idle);
	group->busy.of[i] = 0;
}

static void store_lane(const struct loop_constants *loop, const struct lane_group *group, unsigned i,
		       struct simd_lane *lane)
{
	lane->next = POINTER_OF(group->next, i);
	lane->log = POINTER_OF(group->log, i);
	lane->last_ip = (uint64_t)group->ip_high.of[i] << 32 | group->ip_low.of[i];
	lane->bits = (uint64_t)group->bits.of[i] << 32 | group->later_bits.of[i];
	lane->branch = group->branch.of[i];
	lane->bit_count = group->bit_count.of[i];
	lane->top = (node_id *)(loop->slow_states + group->top.of[i]);
	lane->below_peak = group->below_peak.of[i];
	lane->max_below_peak = group->max_below_peak.of[i];
	lane->instructions += group->instructions.of[i];
}

INLINE void advance(union lane_pointers *pointers, words bytes)
{
	pointers->half[0] += UNPACK(lo, 32, bytes, ALL(0));
	pointers->half[1] += UNPACK(hi, 32, bytes, ALL(0));
}

INLINE const struct transition *entry_of(const struct loop_constants *loop, const struct lane_group *group, unsigned i)
{
	return (const struct transition *)(loop->table + group->entry.of[i]);
}

INLINE node_id *top_of(const struct loop_constants *loop, const struct lane_group *group, unsigned i)
{
	return (node_id *)(loop->slow_states + group->top.of[i]);
}

enum {
	FRACTION_BITS = 23,
	EXPONENT_OF_2 = 128,
};

/* Each lane's lowest byte if it is even, as a short TNT is, and else 0. */
INLINE words even_bytes(words bytes)
{
	return bytes & ((bytes & 1) - 1) & 0xff;
}

/* All ones where `a` is the less. Processors are slower to give a lane_mask. */
INLINE words ones_if_less(words a, words b)
{
	return (words)((signed_words)(a - b) >> 31);
}

/* All ones where one of even_bytes() is a short TNT. */
INLINE words are_short_tnts(words bytes)
{
	return ones_if_less(ALL(OPCODE_EXTENDED), bytes);
}

/* As a float, a short TNT has its count in the exponent and its bits at the top of the fraction. */
INLINE void add_bits(struct lane_group *group, words tnts, words where)
{
	words floats = as_floats(tnts);
	group->bits.all |= shift_right(floats << (32 - FRACTION_BITS), group->bit_count.all) & where;
	group->bit_count.all += ((floats >> FRACTION_BITS) - EXPONENT_OF_2) & where;
}

INLINE void load_trace(struct lane_group *group)
{
	pairs first = load_pairs(group->next.at), second = load_pairs(group->next.at + GROUP_LANES / 2);
	group->low = EVEN_WORDS(first, second);
	group->high = ODD_WORDS(first, second);
}

INLINE void read_tnts(struct lane_group *group)
{
	words low = group->low, high = group->high;
	words has_room = ones_if_less(group->bit_count.all, ALL(MOST_BITS_TO_REFILL + 1));
	words first = even_bytes(low), second = even_bytes(low >> 8);
	words has_one = are_short_tnts(first) & has_room, has_two = are_short_tnts(second) & has_one;
	add_bits(group, first, has_one);
	add_bits(group, second, has_two);
	words skipped = (has_one & 8) + (has_two & 8);
	group->tnt_size = skipped >> 3;
	group->low = shift_right(low, skipped) | shift_left(high, 32 - skipped);
	group->high = shift_right(high, skipped);
}

/* One more than the place of the highest bit in each lane's 24, or 0. */
INLINE words bit_length(words values)
{
	return greater(as_floats(values) >> FRACTION_BITS, ALL(EXPONENT_OF_2 - 2)) - (EXPONENT_OF_2 - 2);
}

/* Reads a TNT of either length, once the last is used up. */
INLINE void read_one_tnt(struct lane_group *group)
{
	words low = group->low, high = group->high;
	lane_mask is_empty = is_equal(every_lane(), group->bit_count.all, ALL(0));
	words is_short = are_short_tnts(even_bytes(low)) & ones_if_less(group->bit_count.all, ALL(1));
	add_bits(group, even_bytes(low), is_short);

	words upper = bit_length(high >> 8), lower = bit_length((high << 16 | low >> 16) & 0xffffff);
	words count = greater(add_where(is_greater(every_lane(), upper, ALL(0)), upper, ALL(24)), lower) - 1;
	lane_mask is_long = is_equal(is_empty, low & 0xffff, ALL(SECOND_OF_LONG_TNT << 8 | OPCODE_EXTENDED));
	is_long = is_greater(is_long, count, ALL(0));
	words shift = LONG_TNT_BITS + 1 - count, rest = low & 0xffff0000;
	words bits = shift_left(high, shift) | shift_right(rest, 32 - shift) | shift_left(rest, shift - 32);
	group->bits.all = add_where(is_long, group->bits.all, bits);
	group->later_bits.all = add_where(is_long, group->later_bits.all, shift_left(rest, shift));
	group->bit_count.all = add_where(is_long, group->bit_count.all, count);
	advance(&group->next, add_where(is_long, is_short & 1, ALL(LONG_TNT_SIZE)));
}

INLINE words replace_bits(words old, words new, words mask)
{
	return (old & ~mask) | (new &mask);
}

/* most_token_bits() */
INLINE words most_bits(const struct lane_group *group)
{
	return SHORT_TOKEN_BITS + (ones_if_less(group->node.all, ALL(EARLY_NODES)) & (TOKEN_BITS - SHORT_TOKEN_BITS));
}

/* A TIP that does not end within the eight bytes waits for the next token. */
INLINE void read_tip(struct lane_group *group, enum loop_reach reach)
{
	words low = group->low, high = group->high, form = (low & 0xff) >> IP_FORM_SHIFT;
	lane_mask is_due = every_lane();
	if (reach != REACH_GENERAL) {
		is_due = is_greater(is_due, most_bits(group) + 1, group->bit_count.all);
		is_due = is_greater(is_due, LOOK_UP(form, 0, 3, 3, 2, 2), group->tnt_size);
	}
	lane_mask has_tip = is_equal(is_due, low & OPCODE_IP_MASK, ALL(OPCODE_TIP));
	if (reach >= REACH_EXITS) {
		const uint32_t enables = OPCODE_TIP_PGE ^ OPCODE_TIP_PGD;
		words opcode = low & (OPCODE_IP_MASK ^ enables) & group->passes_exits.all;
		lane_mask is_exit = is_equal(is_due, opcode, ALL(OPCODE_TIP_PGD));
		words kind = only_where(is_exit, TIP_DISABLES + (low & enables) / enables);
		if (reach == REACH_GENERAL)
			kind = add_where(has_tip, kind, ALL(TIP_DEFERRABLE));
		group->tip_kind = kind << (TIP_KIND_SHIFT - 32);
		has_tip |= is_exit;
	}

	form = only_where(has_tip, form);
	group->tip_size = LOOK_UP(form, 0, 3, 5, 7, 7);
	group->ip_low.all = replace_bits(group->ip_low.all, low >> 8 | high << 24,
					 LOOK_UP(form, 0, UINT16_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX));
	group->ip_high.all = replace_bits(group->ip_high.all, (words)((signed_words)(high << 8) >> 16),
					  LOOK_UP(form, 0, 0, 0, UINT32_MAX, UINT16_MAX));
}

INLINE void find_tokens(const struct loop_constants *loop, struct lane_group *group, enum loop_reach reach)
{
	lane_mask has_tip = is_greater(every_lane(), group->tip_size, ALL(0));
	words bits = shift_right(group->bits.all >> 1 | 1U << 31, 31 - lesser(group->bit_count.all, most_bits(group)));
	group->key.all = group->node.all << KEY_NODE_SHIFT | bits;
	words tag = reach >= REACH_EXITS ? group->asid.all ^ group->tip_kind : group->asid.all;
	group->tip_low.all = only_where(has_tip, group->ip_low.all);
	group->tip_high.all = only_where(has_tip, group->ip_high.all ^ tag);

	words hash = TOKEN_HASH(group->key.all, group->tip_low.all, group->tip_high.all);
	group->entry.all = (hash >> loop->shift) * (uint32_t)sizeof(struct transition);
}

/* The part of taking a transition that goes lane by lane. */
INLINE void copy_to_lane(const struct loop_constants *loop, struct lane_group *group, unsigned i, __m256i transition,
			 bool logs)
{
	__m128i stack_and_path = _mm256_castsi256_si128(transition);
	_mm_storeu_si128((__m128i *)top_of(loop, group, i), stack_and_path);
	if (logs)
		((struct logged_step *)POINTER_OF(group->log, i))->path =
			(uint32_t)_mm_extract_epi32(stack_and_path, 3);
}

_Static_assert(offsetof(struct transition, path) == 12 && offsetof(struct transition, tip) == 16,
	       "as it is loaded here");

/*
 * Sets the effects, and returns a mask of the lanes whose transition is not in its home slot. The rest of an entry is
 * copied to its lane before it is known to match, while its address is in a register.
 */
INLINE unsigned look_up(const struct loop_constants *loop, struct lane_group *group, bool logs)
{
	/* The last four words of a transition: the TIP's halves, the key and the effect. One load brings all eight. */
	pairs tags[4];
#pragma GCC unroll 4
	for (unsigned place = 0; place < 4; place++) {
		__m256i entries[GROUP_LANES / 4];
#pragma GCC unroll 4
		for (unsigned quad = 0; quad < GROUP_LANES / 4; quad++) {
			entries[quad] = _mm256_load_si256((const __m256i *)entry_of(loop, group, 4 * quad + place));
			copy_to_lane(loop, group, 4 * quad + place, entries[quad], logs);
		}
		tags[place] = upper_halves(entries);
	}
	pairs tips[2] = { UNPACK(lo, 64, tags[0], tags[1]), UNPACK(lo, 64, tags[2], tags[3]) };
	pairs rests[2] = { UNPACK(hi, 64, tags[0], tags[1]), UNPACK(hi, 64, tags[2], tags[3]) };

	words differences = (EVEN_WORDS(tips[0], tips[1]) ^ group->tip_low.all) |
			    (ODD_WORDS(tips[0], tips[1]) ^ group->tip_high.all) |
			    (EVEN_WORDS(rests[0], rests[1]) ^ group->key.all);
	group->effect.all = ODD_WORDS(rests[0], rests[1]) & group->busy.all;
	return mask_bits(has_none_of(every_lane(), differences, group->busy.all)) ^ mask_bits(every_lane());
}

static TARGET void take_slow_step(const struct loop_constants *loop, struct lane_group *group, unsigned i,
				  struct simd_lane *lane)
{
	group->effect.of[i] = 0;
	store_lane(loop, group, i, lane);
	lane->next += TAKE_AND_SET(group->tnt_size[i], 0);
	*lane->top = group->node.of[i];
	enum lane_kind kind = lane->slow->kind;
	lane_slow_step(lane);
	if (lane->slow->status == LANE_RUNNING || lane_start_next_segment(lane, kind)) {
		load_lane(loop, group, i, lane);
	} else {
		load_idle_lane(loop, group, i, lane->slow);
		++*loop->stopped;
	}
}

static TARGET void resolve_miss(const struct loop_constants *loop, struct lane_group *group, unsigned i,
				struct simd_lane *lane, bool logs)
{
	struct fast_cache *cache = loop->cache;
	struct token token = { (uint64_t)group->tip_high.of[i] << 32 | group->tip_low.of[i], group->key.of[i] };
	const struct transition *transition =
		transitions_get(&cache->transitions, &cache->graph, group->view[i], token);
	if (transition) {
		copy_to_lane(loop, group, i, _mm256_load_si256((const __m256i *)transition), logs);
		memcpy(&group->effect.of[i], &transition->effect, sizeof(transition->effect));
	} else {
		take_slow_step(loop, group, i, lane);
	}
}

INLINE void apply_effects(struct lane_group *group, enum flow_detail detail, enum loop_reach reach)
{
	words effect = group->effect.all;
	words growth = (words)((signed_words)(effect << 16) >> 24);
	group->instructions.all += effect & 0xff;
	group->top.all += growth * (uint32_t)sizeof(node_id);
	group->below_peak.all = greater(group->below_peak.all, effect >> 16 & 0xff) - growth;
	group->max_below_peak.all = greater(group->max_below_peak.all, group->below_peak.all);

	words used_bits = (effect >> 24) % USED_TIP;
	group->bits.all = shift_left(group->bits.all, used_bits);
	if (reach == REACH_GENERAL) {
		group->bits.all |= shift_right(group->later_bits.all, 32 - used_bits);
		group->later_bits.all = shift_left(group->later_bits.all, used_bits);
	}
	group->bit_count.all -= used_bits;
	if (detail == FLOW_CALLS)
		group->branch.all += used_bits + (effect >> 31);
	advance(&group->next, group->tnt_size + (group->tip_size & (words)((signed_words)effect >> 31)));
}

INLINE void arrive(const struct loop_constants *loop, struct lane_group *group, enum flow_detail detail)
{
	group->node.all = load_words(loop->slow_states, group->top.of);
	if (detail != FLOW_TOTALS)
		advance(&group->log, lesser(group->effect.all, ALL(1)) * (uint32_t)sizeof(struct logged_step));
}

/* Consecutive groups. Each stage of a step is one long dependency chain, so it is taken for all before the next. */
struct group_span {
	struct lane_group *first;
	struct lane_group *end;
	struct simd_lane *lanes;
};

#define EACH_GROUP(group, span) for (struct lane_group * (group) = (span).first; (group) < (span).end; (group)++)

INLINE void start_step(const struct loop_constants *loop, struct group_span span, unsigned round, bool logs,
		       enum loop_reach reach)
{
	EACH_GROUP(group, span) {
		/* There are more lanes than the processor's prefetcher can follow. */
		__builtin_prefetch((const char *)group->next.at[round % GROUP_LANES] + 3 * CACHE_LINE);
		if (logs)
			__builtin_prefetch((const char *)group->log.at[round % GROUP_LANES] + 2 * CACHE_LINE, 1);
		load_trace(group);
		if (reach != REACH_GENERAL)
			read_tnts(group);
	}
	if (reach == REACH_GENERAL) {
		EACH_GROUP(group, span)
			read_one_tnt(group);
		EACH_GROUP(group, span)
			load_trace(group);
	}
	EACH_GROUP(group, span) {
		read_tip(group, reach);
		find_tokens(loop, group, reach);
	}
	if (loop->prefetches)
		EACH_GROUP(group, span)
			EACH_LANE(i)
				__builtin_prefetch(entry_of(loop, group, i));
}

/* Returns a bit for each lane that missed, and starts to load what those will need, so that their waits overlap. */
INLINE uint64_t look_up_all(const struct loop_constants *loop, struct group_span span, bool logs)
{
	uint64_t missed = 0;
	EACH_GROUP(group, span)
		missed |= (uint64_t)look_up(loop, group, logs) << (group - span.first) * GROUP_LANES;
	for (uint64_t rest = missed; loop->prefetches && rest; rest &= rest - 1) {
		unsigned lane = (unsigned)__builtin_ctzll(rest), i = lane % GROUP_LANES;
		const struct lane_group *group = span.first + lane / GROUP_LANES;
		transitions_prefetch(&loop->cache->graph, entry_of(loop, group, i), group->node.of[i]);
	}
	return missed;
}

INLINE void finish_step(const struct loop_constants *loop, const struct loop_constants *shared, struct group_span span,
			enum flow_detail detail, enum loop_reach reach)
{
	bool logs = detail != FLOW_TOTALS;
	for (uint64_t missed = look_up_all(loop, span, logs); UNLIKELY(missed); missed &= missed - 1) {
		unsigned lane = (unsigned)__builtin_ctzll(missed);
		resolve_miss(shared, span.first + lane / GROUP_LANES, lane % GROUP_LANES, span.lanes + lane, logs);
	}
	EACH_GROUP(group, span)
		apply_effects(group, detail, reach);
	EACH_GROUP(group, span)
		arrive(loop, group, detail);
}

/*
 * With large caches, one half of the groups works while the other's entries are on their way. A burst ends early once
 * a quarter of the lanes are idle.
 */
INLINE void run(const struct loop_constants *shared, struct lane_group *groups, struct simd_lane *lanes, size_t count,
		enum flow_detail detail, enum loop_reach reach)
{
	const struct loop_constants loop = *shared;
	size_t split = loop.prefetches || count * GROUP_LANES > MAX_LANES / 2 ? count / 2 : count;
	struct group_span span = { groups, groups + split, lanes };
	struct group_span other = { span.end, groups + count, lanes + split * GROUP_LANES };
	for (unsigned turn = 0, rounds = BURST; turn < 2 * rounds + 2; turn++) {
		if (UNLIKELY(*loop.stopped >= count * GROUP_LANES / 4))
			rounds = MIN(rounds, (turn + 1) / 2);
		if (turn >= 2)
			finish_step(&loop, shared, span, detail, reach);
		if (turn < 2 * rounds)
			start_step(&loop, span, turn / 2, detail != FLOW_TOTALS, reach);
		span = TAKE_AND_SET(other, span);
	}
}

_Static_assert(MAX_LANES / 2 <= 64, "look_up_all() must have a bit for each lane of a span");

/* Has the compiler make a loop for each reach. */
INLINE void run_as_far_as(const struct loop_constants *loop, struct lane_group *groups, struct simd_lane *lanes,
			  size_t count, enum flow_detail detail, enum loop_reach reach)
{
	if (reach == REACH_PLAIN)
		run(loop, groups, lanes, count, detail, REACH_PLAIN);
	else if (reach == REACH_EXITS)
		run(loop, groups, lanes, count, detail, REACH_EXITS);
	else
		run(loop, groups, lanes, count, detail, REACH_GENERAL);
}

static TARGET void run_lanes(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	enum loop_reach reach = lanes->slow->kind != LANE_PLAIN ? REACH_GENERAL
				: cache->saw_exit               ? REACH_EXITS
								: REACH_PLAIN;
	struct logged_step unused_step;
	size_t stopped = 0;
	const struct loop_constants loop = {
		.unused_step = &unused_step,
		.stopped = &stopped,
		.cache = cache,
		.prefetches = cache_is_large(cache),
		.table = (const char *)cache->transitions.table,
		.slow_states = (char *)cache->slow_states,
		.shift = cache->transitions.shift,
	};
	struct lane_group groups[MAX_LANES / GROUP_LANES];
	size_t group_count = ALIGN_UP(count, GROUP_LANES) / GROUP_LANES;
	memset(groups, 0, group_count * sizeof(*groups));

	for (size_t i = 0; i < group_count * GROUP_LANES; i++) {
		struct lane_group *group = &groups[i / GROUP_LANES];
		group->busy.of[i % GROUP_LANES] = UINT32_MAX;
		if (i < count)
			load_lane(&loop, group, i % GROUP_LANES, &lanes[i]);
		else
			load_idle_lane(&loop, group, i % GROUP_LANES, lanes->slow);
	}

	enum flow_detail detail = cache->transitions.plan->detail;
	if (detail == FLOW_CALLS)
		run(&loop, groups, lanes, group_count, FLOW_CALLS, REACH_PLAIN);
	else if (detail == FLOW_TOTALS)
		run_as_far_as(&loop, groups, lanes, group_count, FLOW_TOTALS, reach);
	else
		run_as_far_as(&loop, groups, lanes, group_count, FLOW_COUNTS, reach);

	for (size_t i = 0; i < count; i++)
		if (groups[i / GROUP_LANES].busy.of[i % GROUP_LANES])
			store_lane(&loop, &groups[i / GROUP_LANES], i % GROUP_LANES, &lanes[i]);
}
