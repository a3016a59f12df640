/* SPDX-License-Identifier: MIT */
/* The fast engine's inner loop. Masks and tables stand where branches would, since the trace cannot be predicted. */
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/fast/lane.h"

#define INLINE static inline __attribute__((always_inline))

/* What a packet adds to a token, by whether the lane passes exits from the filters, and by its first byte. */
static struct packet_rule {
	uint64_t ip_mask; /* the bits of the last address that a TIP replaces */
	uint16_t bits;    /* the top of simd_lane.bits */
	uint8_t bit_count;
	uint8_t tnt_size;
	uint8_t tip_size;
	uint8_t tip_kind[2]; /* by whether it is the general loop */
} rules[2][256];

static struct packet_rule address_rule(uint8_t byte, uint8_t opcode, enum tip_kind kind)
{
	unsigned size = usual_address_size(byte, opcode);
	if (!size)
		return (struct packet_rule){ 0 };
	bool replaces_all = byte >> IP_FORM_SHIFT == IP_SIGN_EXTEND_48;
	return (struct packet_rule){ .ip_mask = replaces_all ? UINT64_MAX : (1ULL << 8 * (size - 1)) - 1,
				     .tip_size = (uint8_t)size,
				     .tip_kind = { kind == TIP_DEFERRABLE ? TIP_AFTER_BITS : kind, kind } };
}

__attribute__((constructor)) static void fill_rules(void)
{
	for (unsigned byte = 0; byte < ARRAY_LENGTH(rules[0]); byte++) {
		struct packet_rule rule = address_rule((uint8_t)byte, OPCODE_TIP, TIP_DEFERRABLE);
		if (is_short_tnt((uint8_t)byte)) {
			rule.bit_count = (uint8_t)short_tnt_count((uint8_t)byte);
			rule.bits = (uint16_t)(byte << (15 - rule.bit_count));
			rule.tnt_size = 1;
		}
		rules[false][byte] = rules[true][byte] = rule;
		if ((byte & OPCODE_IP_MASK) == OPCODE_TIP_PGD)
			rules[true][byte] = address_rule((uint8_t)byte, OPCODE_TIP_PGD, TIP_DISABLES);
		else if ((byte & OPCODE_IP_MASK) == OPCODE_TIP_PGE)
			rules[true][byte] = address_rule((uint8_t)byte, OPCODE_TIP_PGE, TIP_ENABLES);
	}
}

/* A lane's next step. */
struct lookup {
	struct token token;
	const struct transition *entry;
	uint32_t tip_size;
};

/* The rule for the lane's next packet, or one that does nothing. */
INLINE const struct packet_rule *rule_if(const struct simd_lane *lane, bool condition)
{
	return &rules[false][*lane->next & -(unsigned)condition];
}

INLINE bool refill(struct simd_lane *lane, bool has_room)
{
	const struct packet_rule *rule = rule_if(lane, has_room);
	lane->bits |= (uint64_t)rule->bits << 48 >> lane->bit_count;
	lane->bit_count += rule->bit_count;
	lane->next += rule->tnt_size;
	return rule->tnt_size;
}

/* There is no test for the segment's end: the PSB that follows every segment stops the lane. */
INLINE void read_tnts(struct simd_lane *lane)
{
	refill(lane, refill(lane, lane->bit_count <= MOST_BITS_TO_REFILL));
}

/* Reads a TNT of either length, once the last is used up. */
INLINE void read_one_tnt(struct simd_lane *lane)
{
	uint64_t bytes = load_64(lane->next) & -(uint64_t)!lane->bit_count;
	const struct packet_rule *rule = &rules[false][(uint8_t)bytes];
	if (UNLIKELY(lane->slow->kind == LANE_UNSIEVED) && !lane->bit_count)
		lane->tnt = lane->next;
	lane->bits |= (uint64_t)rule->bits << 48;
	lane->bit_count += rule->bit_count;
	lane->next += rule->tnt_size;

	/* One lasts for many steps, so a branch costs less than masks would. */
	if (UNLIKELY(is_long_tnt(bytes))) {
		unsigned zeroes = (unsigned)__builtin_clzll(bytes);
		lane->bits = bytes >> 16 << 16 << zeroes << 1;
		lane->bit_count = LONG_TNT_BITS - zeroes;
		lane->next += LONG_TNT_SIZE;
	}
}

INLINE void find_token(const struct transitions *transitions, struct simd_lane *lane, struct lookup *lookup,
		       bool is_general)
{
	unsigned most_bits = most_token_bits(*lane->top);
	bool is_due = is_general || lane->bit_count <= most_bits;
	const struct packet_rule *rule = &rules[lane->passes_exits][*lane->next & -(unsigned)is_due];
	uint64_t tag = lane->slow->view.asid | (uint64_t)rule->tip_kind[is_general] << TIP_KIND_SHIFT;
	uint64_t payload = (uint64_t)((int64_t)(load_64(lane->next) << 8) >> 16);
	lane->last_ip ^= (lane->last_ip ^ payload) & rule->ip_mask;

	uint32_t bits = (uint32_t)((lane->bits >> 1 | 1ULL << 63) >> (63 - MIN(lane->bit_count, most_bits)));
	lookup->token =
		(struct token){ (lane->last_ip ^ tag) & -(rule->ip_mask & 1), *lane->top << KEY_NODE_SHIFT | bits };
	lookup->tip_size = rule->tip_size;
	lookup->entry = &transitions->table[token_slot(lookup->token, transitions->shift)];
	__builtin_prefetch(lookup->entry);
}

INLINE void take(struct simd_lane *lane, const struct transition *transition, uint32_t tip_size, bool logs)
{
	struct effect effect = transition->effect;
	copy_to_stack(lane->top, transition);
	lane_move_top(lane, effect.growth, effect.peak);
	lane->instructions += effect.instructions;
	lane_drop_bits(lane, effect.used % USED_TIP);
	lane->next += tip_size * (effect.used / USED_TIP);
	if (logs) {
		*lane->log++ = (struct logged_step){ transition->path };
		lane->branch += effect.used % USED_TIP + effect.used / USED_TIP;
	}
}

/* After a gap, a return whose call is unknown is the slow step's, since it starts another gap. */
INLINE bool may_lack_caller(const struct simd_lane *lane, const struct transition *transition)
{
	return UNLIKELY(lane->slow->gaps.has_resumed) && transition->effect.growth < 0 && lane->top[-1] <= POPPED_NODE;
}

/* Each stage of a step is one long dependency chain, so it is taken for all lanes before the next. */
INLINE void run(struct fast_cache *cache, struct simd_lane *lanes, size_t count, bool logs, bool is_general)
{
	struct lookup lookups[MAX_LANES];
	for (unsigned round = 0; round < BURST; round++) {
		/* There are more lanes than the processor's prefetcher can follow. */
		for (size_t i = round % AVX2_LANES; i < count; i += AVX2_LANES)
			__builtin_prefetch(lanes[i].next + 3 * CACHE_LINE);
		for (size_t i = 0; i < count; i++)
			is_general ? read_one_tnt(&lanes[i]) : read_tnts(&lanes[i]);
		for (size_t i = 0; i < count; i++)
			find_token(&cache->transitions, &lanes[i], &lookups[i], is_general);
		for (size_t i = 0; i < count; i++) {
			struct simd_lane *lane = &lanes[i];
			const struct transition *transition = lookups[i].entry;
			if (UNLIKELY(!transition_is_for(transition, lookups[i].token)))
				transition = transitions_get(&cache->transitions, &cache->graph, &lane->slow->view,
							     lookups[i].token);
			if (UNLIKELY(!transition || (is_general && may_lack_caller(lane, transition)))) {
				lane_slow_step(lane);
				if (lane->slow->status != LANE_RUNNING)
					return;
				continue;
			}
			take(lane, transition, lookups[i].tip_size, logs);
			if (is_general && logs && lane->slow->marks_time && transition->effect.used & USED_TIP)
				lane_defer_marks(lane, lane->branch - 1);
		}
	}
}

void lanes_run(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	if (cache->transitions.plan->detail == FLOW_TOTALS)
		run(cache, lanes, count, false, false);
	else
		run(cache, lanes, count, true, false);
}

void lanes_run_general(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	if (cache->transitions.plan->detail == FLOW_TOTALS)
		run(cache, lanes, count, false, true);
	else
		run(cache, lanes, count, true, true);
}
