/* SPDX-License-Identifier: MIT */
/*
 * The fast engine's picture of the code: a node for each basic block that the flow has reached, disassembled once.
 *
 * A node belongs to a mapping and not to a process, so it serves every process that has the mapping. What lies outside
 * the mapping does depend on the process: an edge that leads there ends in a portal, which holds only the address.
 */
#pragma once

#include "ptdecode/flow/block.h"

typedef uint32_t node_id;

enum {
	MAX_NODES = 1 << 20,
	CACHE_LINE = 64,
};

/* Stands for "tracing is off", "no such return address" and "the graph is full". */
#define NO_NODE ((node_id)0)

/* Beside enum flow_branch, for nodes that have no instructions. */
enum {
	NODE_UNDECODED = FLOW_FAR + 1,
	NODE_PORTAL,
	NODE_UNUSABLE,
};

struct node {
	node_id next[2]; /* the one after it and the branch's target, once they are needed */
	uint64_t ip;
	int32_t displacement;
	uint32_t region;
	node_id same_bucket;
	uint16_t length;
	uint8_t instructions;
	uint8_t kind; /* enum flow_branch, or one of the above */
};

struct graph {
	struct node *nodes;         /* the store's */
	struct flow_block **blocks; /* beside the nodes; NULL when only totals are wanted */
	node_id *buckets;
	node_id count;

	struct block_store *store; /* borrowed */
	bool wants_functions;
	struct region *region_index;
	VEC(struct region *) regions;
};

/* False when memory ran out; graph_free() is still due. */
bool graph_init(struct graph *graph, struct block_store *store, bool wants_blocks, bool wants_functions);
void graph_free(struct graph *graph);

/* Whether it is time to start a new one. */
bool graph_is_crowded(const struct graph *graph);

/* The node at `ip` as `space` sees it; a portal where nothing is mapped. */
node_id graph_enter(struct graph *graph, const struct space *space, uint8_t address_bits, uint64_t ip);
node_id graph_portal(struct graph *graph, uint64_t ip);

/* Disassembles a node's block into `ret`, leaving out any instruction at `stop_ip` and after. False when it cannot. */
bool graph_scan(const struct graph *graph, node_id id, uint64_t stop_ip, struct flow_block *ret);

void graph_decode(struct graph *graph, node_id id);
node_id graph_link(struct graph *graph, node_id id, bool taken);

/* The node, disassembled if it can be. */
static inline const struct node *graph_node(struct graph *graph, node_id id)
{
	if (graph->nodes[id].kind == NODE_UNDECODED)
		graph_decode(graph, id);
	return &graph->nodes[id];
}

/* Nodes are made as the flow first reaches them, so those that follow one are the likeliest to be needed next. */
static inline void graph_prefetch(const struct graph *graph, node_id id)
{
	for (size_t ahead = 0; ahead < 3 * CACHE_LINE; ahead += CACHE_LINE)
		__builtin_prefetch((const char *)&graph->nodes[id] + ahead);
}

static inline node_id graph_next(struct graph *graph, node_id id, bool taken)
{
	return graph->nodes[id].next[taken] ?: graph_link(graph, id, taken);
}

static inline uint64_t node_next_ip(const struct node *node, bool taken)
{
	return node->ip + node->length + (uint64_t)(taken ? node->displacement : 0);
}

static inline bool node_has_code(const struct node *node)
{
	return node->kind <= FLOW_FAR;
}

/* A call to the very next instruction only finds its own address, and the CPU does not expect a return. */
static inline bool node_pushes_return(const struct node *node)
{
	return node->kind == FLOW_INDIRECT_CALL || (node->kind == FLOW_CALL && node->displacement);
}
