/* SPDX-License-Identifier: MIT */
/* Where two calls of one function spent their time, as one tree. A tail call stands beneath the call that made it. */
#pragma once

#include "ptdecode/calls/stack.h"

enum compared_call {
	SLOWEST_CALL,
	TYPICAL_CALL,
	COMPARED_CALLS,
};

struct breakdown_cost {
	uint64_t calls;
	uint64_t own_ns;
	uint64_t ns; /* with callees, as is the next, after breakdown_finish() */
	uint64_t instructions;
};

/* Links are indices. Node 0 is the function itself. */
struct breakdown_node {
	const char *name;
	const struct function *function; /* or NULL */
	uint32_t parent;
	uint32_t depth;
	uint32_t tail_calls; /* in a row, ending with this one */
	struct breakdown_cost costs[COMPARED_CALLS];
};

/* All zeroes is an empty one. */
struct breakdown {
	VEC(struct breakdown_node) nodes;
	struct breakdown_link *links;
	bool pruned; /* some calls count as part of their callers, for their depth or number */
};

/* The node for `frame` beneath `parent`, or a negative errno. A PLT stub is part of `parent`. */
int breakdown_child(struct breakdown *tree, uint32_t parent, const struct frame *frame);

/* Adds each node's costs to its callers', and frees what only breakdown_child() needs. */
void breakdown_finish(struct breakdown *tree);

typedef VEC(const struct breakdown_node *) breakdown_rows;

/*
 * The nodes that took at least `percent` of the slowest call, down to `depth` levels unless that is 0. Each comes
 * before its callees, and the slower of two siblings first. Fails only with -ENOMEM.
 */
int breakdown_list(const struct breakdown *tree, unsigned percent, uint32_t depth, breakdown_rows *ret);

/* A node's own time, with that of the functions beneath it that are in the same file and have no name. */
struct breakdown_excess {
	const struct breakdown_node *node;
	uint64_t ns, typical_ns;
};

/* Finds where that is furthest above the typical call's. `node` is NULL if it nowhere is. Fails only with -ENOMEM. */
int breakdown_largest_excess(const struct breakdown *tree, struct breakdown_excess *ret);

void breakdown_free(struct breakdown *tree);
