/* SPDX-License-Identifier: MIT */
/* What a transition passed, in as much detail as is wanted. Only its `times` ever changes. */
#pragma once

#include "ptdecode/flow/graph.h"
#include "ptdecode/flow/plan.h"

enum {
	MAX_MOVES = 48, /* blocks in one passage */
	MAX_PUSHES = 2, /* calls that it leaves open */
};

/* The blocks that a token passes. */
struct route {
	struct move {
		node_id from;
		node_id to; /* NO_NODE for a return whose call came before the route */
		bool taken;
	} moves[MAX_MOVES];
	unsigned count;
	bool ends_with_tip;
};

/* What hops do to the calls that are open, ready for a loop without branches. */
struct nesting {
	bool is_routine; /* as all the hops are: see flow_sink. The rest counts only then */
	bool changes_stack;
	int8_t growth;
	int8_t jumps_first; /* -1 when they change function outside any call of their own */
};

struct passage {
	union {
		uint32_t times;         /* for counts */
		struct nesting nesting; /* for calls, as are the three after `count` */
	};
	uint8_t count; /* of the items */
	uint8_t instructions;
	uint8_t trailing_instructions; /* those after the last hop */
	bool returns;                  /* the last hop's destination was on the stack */
	uint64_t items[]; /* for counts, node << 1 | taken for each block; for blocks, pointers; for calls, hops */
};

/* For calls. It stands after the hops. */
static inline struct flow_block **passage_last_block(const struct passage *passage)
{
	return (struct flow_block **)((struct flow_hop *)passage->items + passage->count);
}

/* For a route that is not empty. Returns the passage's size in 64-bit words. */
uint32_t passage_write(struct passage *ret, const struct plan *plan, const struct graph *graph,
		       const struct space *space, const struct route *route);

static inline struct passage *passage_at(const uint64_t *passages, uint32_t index)
{
	return (struct passage *)&passages[index];
}

/* A transition that was taken. */
struct step {
	uint32_t passage;
	node_id arrived; /* for calls */
};

typedef VEC(struct step) step_list;
