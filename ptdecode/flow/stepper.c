/* SPDX-License-Identifier: MIT */
/* The fast engine's inner loop. Masks and tables stand where branches would, since the trace cannot be predicted. */
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/lane.h"

#define INLINE static inline __attribute__((always_inline))

/* What a packet adds to a token, by its first byte. */
static struct packet_rule {
	uint64_t ip_mask; /* the bits of the last address that a TIP replaces */
	uint32_t bits;    /* as in a lane */
	uint8_t bit_count;
	uint8_t tnt_size;
	uint8_t tip_size;
} rules[256];

__attribute__((constructor)) static void fill_rules(void)
{
	for (unsigned byte = 0; byte < ARRAY_LENGTH(rules); byte++) {
		struct packet_rule *rule = &rules[byte];
		rule->tip_size = (uint8_t)usual_tip_size((uint8_t)byte);
		if (rule->tip_size) {
			bool replaces_all = byte >> IP_FORM_SHIFT == IP_SIGN_EXTEND_48;
			rule->ip_mask = replaces_all ? UINT64_MAX : (1ULL << 8 * (rule->tip_size - 1)) - 1;
		} else if (is_short_tnt((uint8_t)byte)) {
			rule->bit_count = (uint8_t)short_tnt_count((uint8_t)byte);
			rule->bits = byte << (31 - rule->bit_count);
			rule->tnt_size = 1;
		}
	}
}

/* A lane's next step. */
struct lookup {
	struct token token;
	const struct transition *entry;
	uint32_t tip_size;
};

/* The rule for the lane's next packet, or one that does nothing. */
INLINE const struct packet_rule *rule_if(const struct lane *lane, bool condition)
{
	return &rules[*lane->next & -(unsigned)condition];
}

INLINE bool refill(struct lane *lane, bool has_room)
{
	const struct packet_rule *rule = rule_if(lane, has_room);
	lane->bits |= rule->bits >> lane->bit_count;
	lane->bit_count += rule->bit_count;
	lane->next += rule->tnt_size;
	return rule->tnt_size;
}

/* There is no test for the segment's end: the PSB that follows every segment stops the lane. */
INLINE void read_tnts(struct lane *lane)
{
	refill(lane, refill(lane, lane->bit_count <= MOST_BITS_TO_REFILL));
}

INLINE void find_token(const struct transitions *transitions, struct lane *lane, struct lookup *lookup)
{
	const struct packet_rule *rule = rule_if(lane, lane->bit_count <= TOKEN_BITS);
	uint64_t payload = (uint64_t)((int64_t)(load_64(lane->next) << 8) >> 16);
	lane->last_ip ^= (lane->last_ip ^ payload) & rule->ip_mask;

	uint32_t bits = (lane->bits >> 1 | 1U << 31) >> (31 - MIN(lane->bit_count, TOKEN_BITS));
	lookup->token = (struct token){ (lane->last_ip ^ lane->walker->viewpoint.salt) & -(rule->ip_mask & 1),
					*lane->top << KEY_NODE_SHIFT | bits };
	lookup->tip_size = rule->tip_size;
	lookup->entry = &transitions->table[token_place(lookup->token, transitions->shift)];
	__builtin_prefetch(lookup->entry);
}

INLINE void take(struct lane *lane, const struct transition *transition, uint32_t tip_size, bool logs)
{
	struct effect effect = transition->effect;
	copy_to_stack(lane->top, transition);
	lane_move_top(lane, effect.growth, effect.peak);
	lane->instructions += effect.instructions;
	lane_drop_bits(lane, effect.used % USED_TIP);
	lane->next += tip_size * (effect.used / USED_TIP);
	if (logs)
		*lane->log++ = (struct step){ transition->passage, *lane->top };
}

/* Each stage of a step is one long chain, so it is taken for all lanes before the next. */
INLINE void run(const struct transitions *transitions, struct lane *lanes, size_t count, bool logs)
{
	struct lookup lookups[MAX_LANES];
	for (unsigned round = 0; round < BURST; round++) {
		for (size_t i = 0; i < count; i++)
			read_tnts(&lanes[i]);
		for (size_t i = 0; i < count; i++)
			find_token(transitions, &lanes[i], &lookups[i]);
		for (size_t i = 0; i < count; i++) {
			const struct transition *transition = lookups[i].entry;
			if (LIKELY(transition_is_for(transition, lookups[i].token)) ||
			    (transition = walker_transition(lanes[i].walker, lookups[i].token))) {
				take(&lanes[i], transition, lookups[i].tip_size, logs);
				continue;
			}
			walker_step(&lanes[i]);
			if (lanes[i].walker->state != WALKING)
				return;
		}
	}
}

void lanes_run(struct fast_cache *cache, struct lane *lanes, size_t count)
{
	if (cache->transitions.plan->detail == FLOW_TOTALS)
		run(&cache->transitions, lanes, count, false);
	else
		run(&cache->transitions, lanes, count, true);
}
