/* SPDX-License-Identifier: MIT */
/*
 * The cache that makes the fast engine fast. A token is the next piece of trace: up to TOKEN_BITS branch bits, from
 * whichever TNT packets, and the TIP that follows them if there is one. A transition is all that a token does from one
 * node: its branches, with the direct jumps and calls between them.
 *
 * It stops right after the last branch that used the trace, so nothing is counted that an interrupt could still
 * forestall. It also stops at a return whose call came before it, and leaves the rest of the token for the next.
 */
#pragma once

#include "ptdecode/flow/passage.h"

/*
 * A token holds a TIP's address with a salt in the top 16 bits. The salt stands for the address space, which decides
 * what code is there; it is never 0, which is for a token without a TIP.
 */
enum {
	SALT_SHIFT = 48,
	MAX_SALT = 0x7fff,

	TOKEN_BITS = 11,
	KEY_NODE_SHIFT = TOKEN_BITS + 1,
	NO_BITS = 1,
};

_Static_assert(MAX_NODES <= 1 << (32 - KEY_NODE_SHIFT), "a key must have room for any node");

struct token {
	uint64_t tip;
	uint32_t key; /* the node that it starts from, then a 1, then the bits with the oldest highest */
};

static inline node_id token_node(struct token token)
{
	return token.key >> KEY_NODE_SHIFT;
}

/* With the 1 above them. */
static inline unsigned token_bits(struct token token)
{
	return token.key % (1U << KEY_NODE_SHIFT);
}

static inline bool can_be_salted(uint64_t ip)
{
	return ip >> SALT_SHIFT == 0 || ip >> SALT_SHIFT == UINT16_MAX;
}

enum {
	MAX_PEAK = 4,
	USED_TIP = 0x80,
};

/* The current node is the top of the return stack, so a transition is one copy and one addition there. */
struct transition {
	uint64_t tip;
	uint32_t key; /* 0 in a free place */
	struct effect {
		uint8_t instructions;
		int8_t growth; /* of the stack: -1 after a return */
		uint8_t peak;  /* the most that it grew on the way */
		uint8_t used;  /* how many of the token's bits, plus USED_TIP */
	} effect;
	node_id stack[MAX_PUSHES + 1]; /* return addresses, oldest first, and then the next node */
	uint32_t passage;
};

struct transitions {
	struct transition *table;
	uint32_t shift; /* from a hash to its place */
	uint32_t count;

	const struct plan *plan;
	uint64_t *passages; /* the block store's */
	uint32_t passages_used;
	uint32_t passages_sealed;
};

/* For words or vectors of them. The upper bits are the good ones. */
#define TOKEN_HASH(key, tip_low, tip_high) \
	((key) * (uint32_t)(GOLDEN_RATIO_64 >> 32) + ((tip_low) + (tip_high)) * (uint32_t)GOLDEN_RATIO_64)

/* Where a token's transition is tried first. */
static inline uint32_t token_place(struct token token, unsigned shift)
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
bool transitions_are_crowded(const struct transitions *transitions);

/* Whether the table has outgrown the processor's nearer caches. */
bool transitions_are_many(const struct transitions *transitions);

/* Enlarges the table if that would help. */
void transitions_tidy(struct transitions *transitions);

/* Lets other threads read the passages so far, and MAX_MOVES words past any of them, while more are added. */
void transitions_seal(struct transitions *transitions);

/* How a lane sees the code. */
struct viewpoint {
	const struct space *space;
	uint64_t salt;
	uint8_t address_bits;
};

/*
 * Finds a token's transition or works it out, and puts it at its first place, from where the next call may move it.
 * NULL when not even one branch fits in a transition, or the token does not fit the code.
 */
const struct transition *transitions_get(struct transitions *transitions, struct graph *graph,
					 const struct viewpoint *viewpoint, struct token token);

/* Adds each passage's `times` to the counts of its blocks. */
void transitions_spread_counts(const struct transitions *transitions, const struct graph *graph);
