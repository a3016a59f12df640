/* SPDX-License-Identifier: MIT */
/* Every distinct stack, with the instructions that ran in its innermost frame. */
#pragma once

#include "ptdecode/calls/whole_calls.h"

/* Beyond either limit, a call counts as part of its caller. */
enum {
	CALL_TREE_MAX_DEPTH = 2048,
	CALL_TREE_MAX_NODES = 2 << 20,
};

/* Links are indices. Node 0 is the root, which is no frame, so 0 also stands for none. */
struct call_node {
	const struct function *function;
	uint64_t own_instructions;
	uint32_t first_child;
	uint32_t next_sibling;
	uint32_t parent : 30; /* comes before its children */
	bool unknown_callers : 1;
	bool guessed : 1;
	uint32_t hash; /* of the functions in its stack */
};

/* All zeroes is an empty one. */
struct call_tree {
	VEC(struct call_node) nodes;
	struct call_link *links; /* a hash table, at most half full, that finds a node's children */
	unsigned link_bits;
	uint64_t unfinished; /* no link holds more instructions */
	bool pruned;         /* a limit was reached */
};

struct call_observer call_tree_observer(struct call_tree *tree);
struct whole_call_observer call_tree_whole_call_observer(struct call_tree *tree);

/* Call it after the last whole call, before reading the instructions of any node. */
void call_tree_finish(struct call_tree *tree);

void call_tree_free(struct call_tree *tree);

/* Without the mark of a guess. */
const char *call_node_name(const struct call_node *node);
