/* SPDX-License-Identifier: MIT */
/* What a transition passed, in as much detail as is wanted. Only its `times` ever changes. */
#pragma once

#include "ptdecode/flow/graph.h"

enum {
	MAX_MOVES = 48 /* blocks in one passage */
};

struct passage {
	union {
		uint32_t times;    /* for counts */
		node_id last_node; /* for calls */
	};
	uint8_t count;                 /* of the items that follow */
	uint8_t trailing_instructions; /* for calls: those after the last hop */
	bool returns;                  /* for calls: the last hop's destination was on the stack */
	/* Then: for counts, node << 1 | taken for each block; for blocks, pointers; for calls, hops. */
	uint64_t items[];
};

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
