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
#include "ptdecode/flow/packet/packet.h"

typedef uint32_t node_id;

enum {
	NODE_BITS = 20,
	MAX_NODES = 1 << NODE_BITS,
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
	/* These two are NO_NODE until first needed, and always if they are external. */
	uint64_t fall_through : NODE_BITS;
	uint64_t target : NODE_BITS;

	uint64_t stays : 2; /* by `taken`, where functions are wanted: that edge is no transfer */
	uint64_t kind : 4;

	/* These lie as in node_counts. */
	uint64_t instructions : 12;
	uint64_t uses_bit : 4; /* 1 for a conditional branch or a return */
	int64_t growth : 2;    /* of the return stack */
};

/* Three sums over some nodes, in one number, so that one addition adds to each. The highest may be negative. */
typedef int32_t node_counts;

enum {
	COUNTED_INSTRUCTIONS = 0xfff,
	COUNTED_BIT = 0x1000,
	COUNTED_BITS = 0xf000,
	COUNTED_DEPTH_SHIFT = 16,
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

/* The node, disassembled if it can be. Only its links are read, which are likelier to be in the processor's cache. */
static inline const struct node *graph_node(struct graph *graph, node_id id)
{
	if (graph->links[id].kind == NODE_UNDECODED)
		graph_decode(graph, id);
	return &graph->nodes[id];
}

/* These two take a struct node_links as one word. This has no branch, since `taken` cannot be predicted. */
static inline node_id links_next(uint64_t links, bool taken)
{
	return (node_id)(links >> NODE_BITS * taken) % MAX_NODES;
}

static inline node_counts links_counts(uint64_t links)
{
	return (node_counts)((int64_t)links >> (64 - COUNTED_DEPTH_SHIFT - 2));
}

static inline bool links_stay_in_function(struct node_links links, bool taken)
{
	return links.stays >> taken & 1;
}

static inline node_id graph_next(struct graph *graph, node_id id, bool taken)
{
	return links_next(load_64(&graph->links[id]), taken) ?: graph_link(graph, id, taken);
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
