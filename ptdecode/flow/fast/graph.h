/* SPDX-License-Identifier: MIT */
/*
 * The fast engine's control-flow graph: a node for each basic block that the flow has reached, disassembled once.
 *
 * A node belongs to a mapping and not to a process, so it serves every process that has the mapping. What lies outside
 * the mapping does depend on the process: an edge that leads there ends in an external node, which holds only the
 * address.
 */
#pragma once

#include "ptdecode/flow/core/block.h"

typedef uint32_t node_id;

enum {
	MAX_NODES = 1 << 20,
	CACHE_LINE = 64,
};

/* Stands for "no such return address" and "the graph is full". */
#define NO_NODE ((node_id)0)

/*
 * On a return stack, this cancels the nearest address beneath it. An uncompressed return pushes it where it would have
 * to pop, so that the inner loop need not know whether there is anything to pop. It has no code.
 */
#define POPPED_NODE ((node_id)1)

/* Where the flow is while tracing is off. It has no code. */
#define OFF_NODE ((node_id)2)

/* More values for node.kind, for nodes that have no instructions. */
enum {
	NODE_UNDECODED = FLOW_FAR + 1,
	NODE_EXTERNAL,
	NODE_UNUSABLE,
};

struct node {
	uint64_t ip;
	int32_t displacement;
	uint32_t region;
	node_id same_bucket;
	uint16_t length;
	uint8_t instructions;
	uint8_t kind; /* enum flow_branch, or one of the above */
};

/* All that following the trace through a node takes. It is kept apart, so that eight share a cache line. */
struct node_links {
	node_id fall_through : 24; /* these two are NO_NODE until first needed, and always if they are external */
	uint32_t instructions : 8;
	node_id target : 24;
	uint32_t pushes_return : 1;
	uint32_t stays : 2; /* by `taken`, where functions are wanted: that edge is no transfer */
	uint32_t kind : 5;
};

struct graph {
	struct node *nodes;         /* owned by the store */
	struct node_links *links;   /* by node_id */
	struct flow_block **blocks; /* by node_id; NULL when only totals are wanted */
	struct node_bucket *buckets;
	node_id count;

	struct block_store *store; /* borrowed */
	bool wants_functions;
	struct region *region_index;
	const struct region *last_region; /* that was entered */
	VEC(struct region *) regions;
};

/* False when memory ran out; graph_free() is still due. */
bool graph_init(struct graph *graph, struct block_store *store, bool wants_blocks, bool wants_functions);
void graph_free(struct graph *graph);

/* Whether to start a new graph before the next batch. */
bool graph_is_nearly_full(const struct graph *graph);

/* The node at `ip` as `space` sees it; an external node where nothing is mapped. */
node_id graph_enter(struct graph *graph, const struct space *space, uint8_t address_bits, uint64_t ip);
node_id graph_external(struct graph *graph, uint64_t ip);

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
static inline void graph_prefetch_after(const struct graph *graph, node_id id)
{
	__builtin_prefetch((const char *)&graph->links[id] + CACHE_LINE);
}

/* With no branch, since `taken` cannot be predicted. */
static inline node_id links_next(struct node_links links, bool taken)
{
	return links.fall_through ^ ((links.fall_through ^ links.target) & -(node_id)taken);
}

static inline bool links_stay_in_function(struct node_links links, bool taken)
{
	return links.stays >> taken & 1;
}

static inline node_id graph_next(struct graph *graph, node_id id, bool taken)
{
	return links_next(graph->links[id], taken) ?: graph_link(graph, id, taken);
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
