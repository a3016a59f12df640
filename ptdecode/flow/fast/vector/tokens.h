/* SPDX-License-Identifier: MIT */
/* Reads the next token of each lane in a group: the first three stages of a step. */
#pragma once

#include "ptdecode/flow/fast/vector/group.h"

/* What a loop takes beside short TNTs and TIPs. Each includes the one before. */
enum loop_reach {
	REACH_PLAIN,
	REACH_EXITS,
	REACH_GENERAL,
};

enum {
	FRACTION_BITS = 23,
	EXPONENT_OF_2 = 128,
};

INLINE struct four_words load_trace(const struct lane_group *group)
{
	pairs by_place[4];
	UNROLLED(place, 4) {
		const void *pointers[QUADS];
		UNROLLED(quad, QUADS)
			pointers[quad] = POINTER_OF(group->next, 4 * quad + place);
		by_place[place] = load_quads(pointers);
	}
	return transpose_quads(by_place);
}

/* What each lane has, once it has read its TNTs. */
struct after_tnts {
	words bits, bit_count;
	words tnt_size;  /* in bytes; `next` passes them when the step is taken */
	words low, high; /* the eight bytes that follow */
};

/* By each lane's lowest byte. */
INLINE lane_mask is_short_tnt_in(lane_mask among, words bytes)
{
	return is_greater(has_none_of(among, bytes, ALL(1)), bytes & 0xff, ALL(OPCODE_EXTENDED));
}

/* As a float, a short TNT has its count in the exponent and its bits at the top of the fraction. */
INLINE void add_bits(struct after_tnts *read, words bytes, lane_mask where)
{
	words floats = as_floats(bytes & 0xff);
	read->bits = add_where(where, read->bits, shift_right(floats << (32 - FRACTION_BITS), read->bit_count));
	read->bit_count = add_where(where, read->bit_count, (floats >> FRACTION_BITS) - EXPONENT_OF_2);
}

INLINE void pass_short_tnts(struct after_tnts *read, const struct four_words *trace, words count)
{
	read->tnt_size = count;
	read->low = shift_pair_right(trace->at[0], trace->at[1], count * 8);
	read->high = shift_pair_right(trace->at[1], trace->at[2], count * 8);
}

INLINE void read_short_tnts(struct after_tnts *read, const struct four_words *trace)
{
	words first = trace->at[0], second = first >> 8;
	lane_mask has_room = is_greater(every_lane(), ALL(MOST_BITS_TO_REFILL + 1), read->bit_count);
	lane_mask has_one = is_short_tnt_in(has_room, first), has_two = is_short_tnt_in(has_one, second);
	add_bits(read, first, has_one);
	add_bits(read, second, has_two);
	pass_short_tnts(read, trace, choose(has_two, ALL(2), only_where(has_one, ALL(1))));
}

/* One more than the place of the highest bit in each lane's 24, or 0. */
INLINE words bit_length(words values)
{
	return greater(as_floats(values) >> FRACTION_BITS, ALL(EXPONENT_OF_2 - 2)) - (EXPONENT_OF_2 - 2);
}

/* Reads a TNT of either length, once the last is used up. */
INLINE void read_one_tnt(struct after_tnts *read, words *later_bits, const struct four_words *trace)
{
	words low = trace->at[0], high = trace->at[1];
	lane_mask is_empty = is_equal(every_lane(), read->bit_count, ALL(0)), is_short = is_short_tnt_in(is_empty, low);
	add_bits(read, low, is_short);
	pass_short_tnts(read, trace, only_where(is_short, ALL(1)));

	words upper = bit_length(high >> 8), lower = bit_length((high << 16 | low >> 16) & 0xffffff);
	words count = greater(add_where(is_greater(every_lane(), upper, ALL(0)), upper, ALL(24)), lower) - 1;
	lane_mask is_long = is_equal(is_empty, low & 0xffff, ALL(SECOND_OF_LONG_TNT << 8 | OPCODE_EXTENDED));
	is_long = is_greater(is_long, count, ALL(0));
	words shift = LONG_TNT_BITS + 1 - count, rest = low & 0xffff0000;
	words bits = shift_left(high, shift) | shift_right(rest, 32 - shift) | shift_left(rest, shift - 32);
	*later_bits = choose(is_long, shift_left(rest, shift), *later_bits);
	*read = (struct after_tnts){ .bits = choose(is_long, bits, read->bits),
				     .bit_count = choose(is_long, count, read->bit_count),
				     .tnt_size = choose(is_long, ALL(LONG_TNT_SIZE), read->tnt_size),
				     .low = choose(is_long, trace->at[2], read->low),
				     .high = choose(is_long, trace->at[3], read->high) };
}

/* Drops the bits that the last step used, and reads more. */
INLINE struct after_tnts read_tnts(struct lane_group *group, const struct four_words *trace, enum loop_reach reach)
{
	words used = (group->node.all >> 24) % USED_TIP;
	struct after_tnts read = { .bits = shift_left(group->bits.all, used),
				   .bit_count = group->bit_count.all - used };
	if (reach == REACH_GENERAL) {
		read.bits |= shift_right(group->later_bits.all, 32 - used);
		group->later_bits.all = shift_left(group->later_bits.all, used);
		read_one_tnt(&read, &group->later_bits.all, trace);
	} else {
		read_short_tnts(&read, trace);
	}
	group->bits.all = read.bits;
	group->bit_count.all = read.bit_count;
	return read;
}

INLINE words replace_bits(words old, words with, words mask)
{
	return (old & ~mask) | (with & mask);
}

/* Returns the TIP's part of lane_group.packets. */
INLINE words read_tip(struct lane_group *group, const struct after_tnts *read, words most_bits, enum loop_reach reach)
{
	words low = read->low, high = read->high, kind = ALL(0);
	lane_mask is_due = every_lane();
	if (reach != REACH_GENERAL)
		is_due = is_greater(is_due, most_bits + 1, read->bit_count);
	lane_mask has_tip = is_equal(is_due, low & OPCODE_IP_MASK, ALL(OPCODE_TIP));
	if (reach >= REACH_EXITS) {
		const uint32_t enables = OPCODE_TIP_PGE ^ OPCODE_TIP_PGD;
		words opcode = low & (OPCODE_IP_MASK ^ enables) & group->passes_exits.all;
		lane_mask is_exit = is_equal(is_due, opcode, ALL(OPCODE_TIP_PGD));
		kind = only_where(is_exit, TIP_DISABLES + (low & enables) / enables);
		if (reach == REACH_GENERAL)
			kind = add_where(has_tip, kind, ALL(TIP_DEFERRABLE));
		has_tip |= is_exit;
	}

	words form = only_where(has_tip, (low & 0xff) >> IP_FORM_SHIFT);
	words sign_extended = (words)((signed_words)(high << 8) >> 16);
	group->ip_low.all = replace_bits(group->ip_low.all, shift_pair_right(low, high, ALL(8)),
					 LOOK_UP(form, 0, UINT16_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX));
	group->ip_high.all = replace_bits(group->ip_high.all, sign_extended ^ group->asid.all,
					  LOOK_UP(form, 0, 0, 0, UINT32_MAX, UINT16_MAX));
	return kind << (TIP_KIND_SHIFT - 32) | LOOK_UP(form, 0, 3 << 8, 5 << 8, 7 << 8, 7 << 8);
}

/* The halves of each lane's token.tip. */
struct token_tips {
	words low, high;
};

INLINE struct token_tips tips_of(const struct lane_group *group, enum loop_reach reach)
{
	words kind = reach == REACH_PLAIN ? ALL(0) : group->packets.all >> 16 << 16;
	lane_mask has_tip = is_greater(every_lane(), group->packets.all ^ kind, ALL(0xff));
	return (struct token_tips){ only_where(has_tip, group->ip_low.all),
				    only_where(has_tip, group->ip_high.all ^ kind) };
}

static inline struct token token_of(const struct lane_group *group, unsigned i)
{
	uint32_t packets = group->packets.of[i], kind = packets >> 16 << 16;
	uint64_t tip = (uint64_t)(group->ip_high.of[i] ^ kind) << 32 | group->ip_low.of[i];
	return (struct token){ tip & -(uint64_t)((packets ^ kind) > 0xff), group->key.of[i] };
}

/* Reads the TIP, and finds the token's home slot. `shift` is that of struct transitions. */
INLINE void find_tokens(struct lane_group *group, const struct after_tnts *read, unsigned shift, enum loop_reach reach)
{
	words key = group->node.all << KEY_NODE_SHIFT;
	lane_mask is_early = has_none_of(every_lane(), key, ALL(-(EARLY_NODES << KEY_NODE_SHIFT)));
	words most_bits = choose(is_early, ALL(TOKEN_BITS), ALL(SHORT_TOKEN_BITS));
	group->packets.all = read_tip(group, read, most_bits, reach) | read->tnt_size;
	group->key.all = key |= shift_right(read->bits >> 1 | 1U << 31, 31 - lesser(read->bit_count, most_bits));

	struct token_tips tips = tips_of(group, reach);
	group->entry.all = (TOKEN_HASH(key, tips.low, tips.high) >> shift) * (uint32_t)sizeof(struct transition);
}
