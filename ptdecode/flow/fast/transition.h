/* SPDX-License-Identifier: MIT */
/*
 * The cache that makes the fast engine fast. A token is the next piece of trace: up to TOKEN_BITS branch bits, from
 * whichever TNT packets, and the TIP that follows them if there is one. A transition is all that a token does from one
 * node: its branches, with the direct jumps and calls between them.
 *
 * It stops right after the last branch that used the trace, so nothing is counted that an interrupt could still
 * forestall. It also stops at a return whose call came before it, and leaves the rest of the token for the next. Where
 * too many calls or instructions come before the first such branch, it goes part of the way and uses none of the token.
 */
#pragma once

#include <string.h>

#include "ptdecode/flow/fast/call_counts.h"

/*
 * A token holds a TIP's address with an address-space ID (ASID) XORed into the top 16 bits, since the address space
 * decides what code is there, and above that its enum tip_kind. An ASID is never 0, so `tip` is 0 only in a token
 * without a TIP.
 */
enum {
	ASID_SHIFT = 48,
	MAX_ASID = 0x1fff,
	TIP_KIND_SHIFT = 61,

	TOKEN_BITS = 11,
	SHORT_TOKEN_BITS = 8,
	EARLY_NODES = 1 << 15,
	KEY_NODE_SHIFT = TOKEN_BITS + 1,
	NO_BITS = 1,
};

_Static_assert(MAX_NODES <= 1 << (32 - KEY_NODE_SHIFT), "a key must have room for any node");

/* With any but the first, a token that has most_token_bits() may have more bits before its packet. */
enum tip_kind {
	TIP_AFTER_BITS,
	TIP_DEFERRABLE, /* the bits are from the TNT before it, so it may be due before some of them */
	TIP_DISABLES,   /* a TIP.PGD */
	TIP_ENABLES,    /* a TIP.PGE */
};

struct token {
	uint64_t tip;
	uint32_t key; /* the node that it starts from, then a 1, then the bits with the oldest highest */
};

/* Nodes are numbered as they are reached. Where there are many, most run seldom, and long tokens would not repeat. */
static inline unsigned most_token_bits(node_id node)
{
	return node < EARLY_NODES ? TOKEN_BITS : SHORT_TOKEN_BITS;
}

static inline node_id token_node(struct token token)
{
	return token.key >> KEY_NODE_SHIFT;
}

/* The token's branch bits, with the 1 above them that marks their number. */
static inline unsigned token_bits(struct token token)
{
	return token.key % (1U << KEY_NODE_SHIFT);
}

static inline bool token_is_empty(struct token token)
{
	return !token.tip && token_bits(token) == NO_BITS;
}

static inline bool has_room_for_asid(uint64_t ip)
{
	return ip >> ASID_SHIFT == 0 || ip >> ASID_SHIFT == UINT16_MAX;
}

enum {
	MAX_PEAK = 4,
	USED_TIP = 0x80,
};

/* The current node is the top of the return stack, so a transition is one copy and one addition there. */
struct transition {
	node_id stack[MAX_PUSHES + 1]; /* return addresses, oldest first, and then the next node */
	uint32_t path;
	uint64_t tip;
	uint32_t key; /* 0 in a free slot */
	struct effect {
		uint16_t instructions : 12; /* at FLOW_CALLS, no more than a path's byte can hold */
		uint16_t peak : 4;          /* the most that the stack grew on the way */
		int8_t growth;              /* of the stack: -1 after a return */
		uint8_t used;               /* how many of the token's bits, plus USED_TIP */
	} effect;
};

static inline uint32_t effect_word(struct effect effect)
{
	uint32_t word;
	memcpy(&word, &effect, sizeof(word));
	return word;
}

struct transitions {
	struct transition *table;
	uint32_t shift; /* from a hash to its slot */
	uint32_t count;

	const struct plan *plan;
	uint64_t *paths; /* owned by the block store */
	uint32_t paths_used;
	uint32_t paths_sealed;
	struct call_counts call_counts;
};

/* For 32-bit words or vectors of them. The upper bits are the best mixed. */
#define TOKEN_HASH(key, tip_low, tip_high) \
	((key) * (uint32_t)(GOLDEN_RATIO_64 >> 32) + ((tip_low) + (tip_high)) * (uint32_t)GOLDEN_RATIO_64)

/* The token's home slot: the only one that the inner loop looks in. */
static inline uint32_t token_slot(struct token token, unsigned shift)
{
	return TOKEN_HASH(token.key, (uint32_t)token.tip, (uint32_t)(token.tip >> 32)) >> shift;
}

static inline bool transition_is_for(const struct transition *transition, struct token token)
{
	return !((transition->tip ^ token.tip) | (transition->key ^ token.key));
}

/* False when memory ran out; transitions_free() is still due. */
bool transitions_init(struct transitions *transitions, struct block_store *store, const struct plan *plan);
void transitions_free(struct transitions *transitions);
bool transitions_are_nearly_full(const struct transitions *transitions);

/* Enlarges the table if that would help. */
void transitions_grow(struct transitions *transitions);

/* Lets other threads read the paths so far, and MAX_PATH_BLOCKS words past any of them, while more are added. */
void transitions_seal(struct transitions *transitions);

/* What decides which code a lane finds at an address. */
struct code_view {
	const struct space *space;
	uint64_t asid;
	uint8_t address_bits;
};

/*
 * Finds a token's transition or works it out, and puts it in its home slot, from where the next call may move it. NULL
 * when the token does not fit the code, or no part of what it does fits in a transition.
 */
const struct transition *transitions_get(struct transitions *transitions, struct graph *graph,
					 const struct code_view *view, struct token token);

/* Starts to load what transitions_get() is likely to read, for a token from this node that is not in its `home`. */
static inline void transitions_prefetch(const struct graph *graph, const struct transition *home, node_id node)
{
	__builtin_prefetch((const char *)home + CACHE_LINE);
	__builtin_prefetch((const char *)home + 2 * CACHE_LINE);
	__builtin_prefetch(&graph->links[node]);
}

/* Adds how often each path ran to the counts of its blocks. */
void transitions_spread_counts(const struct transitions *transitions, const struct graph *graph);
