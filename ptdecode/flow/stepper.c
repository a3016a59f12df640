/* SPDX-License-Identifier: MIT */
/* The fast engine's inner loop. Masks and tables stand where branches would, since the trace cannot be predicted. */
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/lane.h"

#define INLINE static inline __attribute__((always_inline))

/* How to take a token, by the packet's first byte. The second 256 are for left-over bits, which use no packet. */
static struct token_rule {
	uint64_t ip_mask; /* the bits of the last address that the packet replaces */
	uint64_t is_tip;  /* all ones or none */
	uint64_t plain;   /* the token of anything but a TIP */
	uint64_t size;
} token_rules[512];

static uint8_t pad_skips[512], timing_skips[512];

__attribute__((constructor)) static void fill_tables(void)
{
	static const struct token_rule tips[8] = {
		[IP_UPDATE_16] = { UINT16_MAX, UINT64_MAX, 0, 3 },
		[IP_UPDATE_32] = { UINT32_MAX, UINT64_MAX, 0, 5 },
		[IP_SIGN_EXTEND_48] = { UINT64_MAX, UINT64_MAX, 0, 7 },
		[IP_UPDATE_48] = { UINT64_MAX >> 16, UINT64_MAX, 0, 7 },
	};
	for (unsigned byte = 0; byte < 256; byte++) {
		if (is_short_tnt((uint8_t)byte))
			token_rules[byte] = (struct token_rule){ .plain = byte, .size = 1 };
		else if ((byte & OPCODE_IP_MASK) == OPCODE_TIP && tips[byte >> IP_FORM_SHIFT].size)
			token_rules[byte] = tips[byte >> IP_FORM_SHIFT];
		else
			token_rules[byte] = (struct token_rule){ .plain = TOKEN_OTHER };
		token_rules[256 + byte] = (struct token_rule){ .plain = byte };
	}

	for (unsigned bits = 0; bits < 512; bits++) {
		uint8_t opcode = (uint8_t)bits;
		bool has_second_byte = bits & 4, has_third_byte = bits & 256;
		pad_skips[bits] = timing_skips[bits] = opcode == OPCODE_PAD;
		if (opcode == OPCODE_MTC)
			timing_skips[bits] = 2;
		else if ((opcode & OPCODE_CYC) == OPCODE_CYC)
			timing_skips[bits] = !has_second_byte ? 1 : !has_third_byte ? 2 : 0;
	}
}

const uint8_t *lane_skips(bool needs_timing)
{
	return needs_timing ? pad_skips : timing_skips;
}

INLINE uint64_t load_64(const uint8_t *bytes)
{
	uint64_t value;
	memcpy(&value, bytes, sizeof(value));
	return value;
}

/* There is no test for the segment's end: the PSB that follows every segment stops the lane. */
INLINE uint32_t fetch(struct lane *lane, node_id node, uint64_t left_over, bool skip_noise)
{
	const uint8_t *next = lane->next;
	/* One such packet is the rule in a timed trace, and is passed with no branch. */
	for (unsigned size = skip_noise; size; size = lane->skips[load_64(next) & 511])
		next += lane->skips[load_64(next) & 511];
	uint64_t bytes = load_64(next);

	uint64_t rule_index = bytes & 255;
	__asm__("test %1, %1\n\tcmovnz %2, %0" : "+r"(rule_index) : "r"(left_over), "r"(left_over + 256) : "cc");
	const struct token_rule *rule = &token_rules[rule_index];

	uint64_t payload = (uint64_t)((int64_t)(bytes << 8) >> 16);
	uint64_t ip = lane->last_ip ^ ((lane->last_ip ^ payload) & rule->ip_mask);
	uint64_t token = ((ip ^ lane->salt) & rule->is_tip) | rule->plain;
	lane->next = next + rule->size;
	lane->last_ip = ip;
	lane->token = token;
	return lane->hash = transition_hash(node, token);
}

void lane_fetch(struct lane *lane, unsigned left_over)
{
	fetch(lane, *lane->top, left_over, false);
}

INLINE node_id take(struct lane *lane, const struct transition *transition, bool logs)
{
	copy_to_stack(lane->top, transition);
	lane_move_top(lane, transition->growth, transition->peak);
	const node_id *top = lane->top;
	lane->instructions += transition->instructions;
	if (logs)
		*lane->log++ = (struct step){ transition->passage, *top };
	return *top;
}

void lane_step_missed(struct lane *lane)
{
	const struct transition *transition = walker_resolve(lane);
	if (transition)
		fetch(lane, take(lane, transition, lane->walker->cache->transitions.detail != FLOW_TOTALS),
		      transition->left_over, false);
}

INLINE void run(struct fast_cache *cache, struct lane *lanes, size_t count, bool logs, bool skip_noise)
{
	const struct transition *table = cache->transitions.table;
	const unsigned shift = cache->transitions.shift;

	for (unsigned round = 0; round < BURST; round++) {
		for (struct lane *lane = lanes; lane < lanes + count; lane++) {
			const struct transition *transition = &table[lane->hash >> shift];
			if (UNLIKELY((transition->token ^ lane->token) | (transition->from ^ *lane->top))) {
				lane_step_missed(lane);
				if (lane->walker->state != WALKING)
					return;
				continue;
			}
			uint64_t left_over = transition->left_over;
			node_id node = take(lane, transition, logs);
			__builtin_prefetch(&table[fetch(lane, node, left_over, skip_noise) >> shift]);
		}
	}
}

void lanes_run(struct fast_cache *cache, struct lane *lanes, size_t count, bool skip_noise)
{
	bool logs = cache->transitions.detail != FLOW_TOTALS;
	if (logs && skip_noise)
		run(cache, lanes, count, true, true);
	else if (logs)
		run(cache, lanes, count, true, false);
	else if (skip_noise)
		run(cache, lanes, count, false, true);
	else
		run(cache, lanes, count, false, false);
}
