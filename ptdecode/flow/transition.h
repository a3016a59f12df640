/* SPDX-License-Identifier: MIT */
/*
 * The cache that makes the fast engine fast. A token is one piece of trace: a TNT byte, or a TIP's address. A
 * transition is all that a token does from one node: up to six branches, with the direct jumps and calls between them.
 *
 * It stops right after the last branch that used the trace, so nothing is counted that an interrupt could still
 * forestall. It also stops at a return whose call came before it, and leaves the remaining bits for the next look-up.
 */
#pragma once

#include "ptdecode/flow/graph.h"
#include "ptdecode/flow/packet.h"

/*
 * A TIP's token is its address with a salt in the top 16 bits. The salt stands for the address space, which decides
 * what code is there; it is never 0, so the two kinds of token cannot meet.
 */
enum {
	SALT_SHIFT = 48,
	MAX_SALT = 0x7fff,
	TOKEN_OTHER = 0x100, /* any other packet; no transition has it */
};

static inline bool can_be_salted(uint64_t ip)
{
	return ip >> SALT_SHIFT == 0 || ip >> SALT_SHIFT == UINT16_MAX;
}

static inline bool is_short_tnt(uint8_t byte)
{
	return byte % 2 == 0 && byte > OPCODE_EXTENDED;
}

static inline bool token_is_tnt(uint64_t token)
{
	return token < TOKEN_OTHER;
}

/* Of a TNT token. */
static inline bool tnt_first_bit(unsigned token)
{
	return token >> (30 - __builtin_clz(token)) & 1;
}

/* The token for its other bits, or 0 when there are none. */
static inline unsigned tnt_other_bits(unsigned token)
{
	unsigned stop_bit = 1U << (30 - __builtin_clz(token));
	return stop_bit == 2 ? 0 : stop_bit | (token & (stop_bit - 1));
}

enum {
	MAX_PUSHES = 2,
	MAX_PEAK = 4,
	MAX_MOVES = 32, /* blocks in one transition */
};

/* The current node is the top of the return stack, so a transition is one copy and one addition there. */
struct transition {
	uint64_t token;
	node_id from;
	uint8_t instructions;
	int8_t growth;                 /* of the stack: -1 after a return */
	uint8_t peak;                  /* the most that it grew on the way */
	uint8_t left_over;             /* a TNT token, or 0 */
	node_id stack[MAX_PUSHES + 1]; /* return addresses, oldest first, and then the next node */
	uint32_t passage;
};

/* What a transition passed, in as much detail as is wanted. */
struct passage {
	uint32_t times;                /* for counts */
	uint8_t count;                 /* of the items that follow */
	uint8_t trailing_instructions; /* for calls: those after the last hop */
	bool returns;                  /* for calls: the last hop's destination is on the stack */
	/* Then: for counts, node << 1 | taken for each block; for blocks, pointers; for calls, a passage_hops. */
	uint64_t items[];
};

struct passage_hops {
	struct flow_block *last_block;
	struct flow_hop hops[];
};

struct transitions {
	struct transition *table;
	uint32_t shift;     /* from a hash to its place */
	uint32_t displaced; /* entries lost since the table last grew */

	enum flow_detail detail;
	uint64_t *passages;
	uint32_t passages_used;
};

/* For words or vectors of them. The upper bits are the good ones. */
#define TRANSITION_HASH(from, token_low, token_high) \
	((((from) << 8) + (token_low) + (token_high)) * (uint32_t)(GOLDEN_RATIO_64 >> 32))

static inline uint32_t transition_hash(node_id from, uint64_t token)
{
	return TRANSITION_HASH(from, (uint32_t)token, (uint32_t)(token >> 32));
}

static inline struct passage *passage_at(const struct transitions *transitions, uint32_t index)
{
	return (struct passage *)&transitions->passages[index];
}

/* False when memory ran out; transitions_free() is still due. */
bool transitions_init(struct transitions *transitions, enum flow_detail detail);
void transitions_free(struct transitions *transitions);
bool transitions_are_crowded(const struct transitions *transitions);

/* Moves to a larger table if that would help. Pointers to transitions do not survive it. */
void transitions_tidy(struct transitions *transitions);

/* Looks beside the first place for a transition. */
const struct transition *transitions_find_second(struct transitions *transitions, node_id from, uint64_t token);

/*
 * Works out a transition and keeps it. `target` is the node that a TIP names. NULL when not even one branch fits in a
 * transition, or the token does not fit the code.
 */
const struct transition *transitions_add(struct transitions *transitions, struct graph *graph,
					 const struct space *space, node_id from, uint64_t token, node_id target);

/* Adds each passage's `times` to the counts of its blocks. */
void transitions_spread_counts(const struct transitions *transitions, const struct graph *graph);
