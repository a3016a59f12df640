/* SPDX-License-Identifier: MIT */
/*
 * A group of lanes in vectors, one for each field, and the way there from struct simd_lane and back.
 *
 * The file that includes this one has defined, for its instruction set:
 *   words, signed_words   32 bits for each of GROUP_LANES lanes
 *   pairs                 the same size, as 64 bits for half of the lanes
 *   lane_mask             a truth for each lane; the tests that give one take a first mask to AND it with
 *   shift_left, _right    which give 0 for a count of 32 or more
 *   LOOK_UP               in a table of up to eight words
 * and the others that are used in this folder. A quad is 16 bytes of a vector, and so four lanes. A lane's place is its
 * number within its quad.
 */
#pragma once

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/fast/lane.h"

#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (unsigned(i) = 0; (i) < (unsigned)(count); (i)++)

enum {
	QUADS = GROUP_LANES / 4,
	BRANCHES_SHIFT = 20,
};

/* A vector that single lanes can be read from too. */
union lane_words {
	words all;
	uint32_t of[GROUP_LANES];
};

/* A pointer for each lane, in the order that unpacking gives. */
union lane_pointers {
	pairs half[2];
	const uint8_t *at[GROUP_LANES];
};

#define POINTER_OF(pointers, i) ((pointers).at[(i) / 2 % 2 * (GROUP_LANES / 2) + (i) / 4 * 2 + (i) % 2])

/* A store costs the loop more than several other instructions, so some fields share a word. */
struct lane_group {
	union lane_pointers next;
	union lane_words ip_low, ip_high; /* XORed with the ASID, as in a token */
	union lane_words asid;            /* the upper 32 bits */
	union lane_words bits, bit_count; /* with those that the last step used */
	union lane_words later_bits;      /* after the first 32; a plain lane has none */
	union lane_words passes_exits;    /* all ones or none */
	union lane_words top;             /* in bytes, from the start of the slow states */
	union lane_words node;            /* the one at `top`, with the last step's effect.used in the top byte */
	union lane_words below_peak;
	union lane_words counts; /* since the lane was loaded: branches << BRANCHES_SHIFT | instructions */

	/* The step under way. */
	union lane_words key;
	union lane_words entry;   /* in bytes, into the table */
	union lane_words packets; /* enum tip_kind as in a token | the TIP's size << 8 | that of the TNTs before it */
	union lane_words effect;  /* a struct effect that has yet to be applied, or 0 */
	unsigned missed;          /* a bit for each lane whose transition was not in its home slot */

	unsigned busy; /* a bit for each lane that does not just fill the group up */
	struct simd_lane *lanes;

	/* The latest steps, a row for each. Those from a lane's `first_row` on are not yet in its log. */
	unsigned rows;
	uint8_t first_row[GROUP_LANES];
	union lane_words paths[GROUP_LANES];
};

_Static_assert((BURST * COUNTED_INSTRUCTIONS) >> BRANCHES_SHIFT == 0 &&
		       (BURST * (TOKEN_BITS + 1)) >> (32 - BRANCHES_SHIFT) == 0,
	       "lane_group.counts must have room for a burst");

static void load_lane(const struct fast_cache *cache, struct lane_group *group, unsigned i,
		      const struct simd_lane *lane)
{
	uint32_t asid = (uint32_t)(lane->slow->view.asid >> 32);
	POINTER_OF(group->next, i) = lane->next;
	group->ip_low.of[i] = (uint32_t)lane->last_ip;
	group->ip_high.of[i] = (uint32_t)(lane->last_ip >> 32) ^ asid;
	group->asid.of[i] = asid;
	group->bits.of[i] = (uint32_t)(lane->bits >> 32);
	group->later_bits.of[i] = (uint32_t)lane->bits;
	group->bit_count.of[i] = lane->bit_count;
	group->passes_exits.of[i] = -(uint32_t)lane->passes_exits;
	group->top.of[i] = (uint32_t)((char *)lane->top - (char *)cache->slow_states);
	group->node.of[i] = *lane->top;
	group->below_peak.of[i] = lane->below_peak;
	group->counts.of[i] = 0;
	group->busy |= 1U << i;
}

/* Its token is always empty, and no transition is for that, so it stays where it is. */
static void load_idle_lane(const struct fast_cache *cache, struct lane_group *group, unsigned i)
{
	struct slow_state *slow = cache->slow_states;
	load_lane(cache, group, i,
		  &(struct simd_lane){ .next = psb_pattern, .top = slow->stack + STACK_SPARE, .slow = slow });
	group->busy &= ~(1U << i);
}

/* Starts a group on the first of `count` lanes. */
static void load_group(const struct fast_cache *cache, struct lane_group *group, struct simd_lane *lanes, size_t count)
{
	memset(group, 0, offsetof(struct lane_group, paths));
	group->lanes = lanes;
	for (unsigned i = 0; i < GROUP_LANES; i++) {
		if (i < count)
			load_lane(cache, group, i, &lanes[i]);
		else
			load_idle_lane(cache, group, i);
	}
}

static void store_lane(const struct fast_cache *cache, const struct lane_group *group, unsigned i)
{
	struct simd_lane *lane = &group->lanes[i];
	lane->next = POINTER_OF(group->next, i);
	lane->last_ip = (uint64_t)(group->ip_high.of[i] ^ group->asid.of[i]) << 32 | group->ip_low.of[i];
	lane->bits = (uint64_t)group->bits.of[i] << 32 | group->later_bits.of[i];
	lane->bit_count = group->bit_count.of[i];
	lane_drop_bits(lane, (group->node.of[i] >> 24) % USED_TIP);
	lane->top = (node_id *)((char *)cache->slow_states + group->top.of[i]);
	lane->below_peak = group->below_peak.of[i];
	lane->instructions += group->counts.of[i] % (1U << BRANCHES_SHIFT);
	lane->branch += group->counts.of[i] >> BRANCHES_SHIFT;
}

/* Logs one lane's rows but the last, in which it took no transition. */
static void log_earlier_rows(struct lane_group *group, unsigned i)
{
	for (unsigned row = TAKE_AND_SET(group->first_row[i], (uint8_t)group->rows); row + 1 < group->rows; row++)
		*group->lanes[i].log++ = (struct logged_step){ group->paths[row].of[i] };
}

/* Turns the rows into columns, so that one store adds all of a lane's to its log. That writes a whole vector. */
static TARGET void log_rows(struct lane_group *group)
{
	words columns[GROUP_LANES + 1], zipped[GROUP_LANES];
	UNROLLED(i, GROUP_LANES)
		columns[i] = group->paths[i].all;
	UNROLLED(pass, __builtin_ctz(GROUP_LANES)) {
		UNROLLED(i, GROUP_LANES / 2)
			zip(columns[i], columns[i + GROUP_LANES / 2], &zipped[2 * i]);
		UNROLLED(i, GROUP_LANES)
			columns[i] = zipped[i];
	}

	for (unsigned busy = group->busy; busy; busy &= busy - 1) {
		unsigned i = (unsigned)__builtin_ctz(busy), first = group->first_row[i];
		struct simd_lane *lane = &group->lanes[i];
		struct logged_step *log = TAKE_AND_SET(lane->log, lane->log + (group->rows - first));
		memcpy(log, (const char *)columns + i * sizeof(words) + first * sizeof(*log), sizeof(words));
		__builtin_prefetch(log + 3 * GROUP_LANES, 1);
	}
	group->rows = 0;
	memset(group->first_row, 0, sizeof(group->first_row));
}

static void store_group(const struct fast_cache *cache, struct lane_group *group)
{
	if (group->rows)
		log_rows(group);
	for (unsigned busy = group->busy; busy; busy &= busy - 1)
		store_lane(cache, group, (unsigned)__builtin_ctz(busy));
}

/* The four words of 16 bytes from each lane. */
struct four_words {
	words at[4];
};

/* `by_place` has the 16 bytes of each lane in its quad. */
INLINE struct four_words transpose_quads(const pairs *by_place)
{
	pairs low[2] = { UNPACK(lo, 64, by_place[0], by_place[1]), UNPACK(lo, 64, by_place[2], by_place[3]) };
	pairs high[2] = { UNPACK(hi, 64, by_place[0], by_place[1]), UNPACK(hi, 64, by_place[2], by_place[3]) };
	return (struct four_words){ { EVEN_WORDS(low[0], low[1]), ODD_WORDS(low[0], low[1]),
				      EVEN_WORDS(high[0], high[1]), ODD_WORDS(high[0], high[1]) } };
}
