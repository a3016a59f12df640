/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/graph.h"

#include <uthash.h>

#include "base/macro.h"
#include "ptdecode/flow/instruction.h"
#include "ptdecode/flow/pages.h"

enum {
	CROWDED_NODES = MAX_NODES / 4 * 3,
	BUCKETS = 1 << 19,
	PORTAL_REGION = 0,
};

/* One mapping, read as code of one width. */
struct region {
	struct region_key {
		const struct mapping *mapping;
		uint64_t address_bits;
	} key;
	uint32_t index;
	uintptr_t code_bias; /* from an address to its bytes, which may not be there yet: only for prefetching */
	const struct function *last_function; /* that a block was found in; the next is often there too */
	UT_hash_handle hh;
};

bool graph_init(struct graph *graph, struct block_store *store, bool wants_blocks, bool wants_functions)
{
	*graph = (struct graph){
		.nodes = block_store_table(store, STORE_NODES, MAX_NODES * sizeof(*graph->nodes)),
		.blocks = wants_blocks ? pages_alloc(MAX_NODES * sizeof(*graph->blocks)) : NULL,
		.buckets = pages_alloc(BUCKETS * sizeof(*graph->buckets)),
		.count = NO_NODE + 1,
		.store = store,
		.wants_functions = wants_functions,
	};
	if (!graph->nodes || (wants_blocks && !graph->blocks) || !graph->buckets || !VEC_PUSH(&graph->regions, NULL))
		return false;
	graph->nodes[NO_NODE].kind = NODE_UNUSABLE;
	return true;
}

void graph_free(struct graph *graph)
{
	pages_free(graph->blocks, MAX_NODES * sizeof(*graph->blocks));
	pages_free(graph->buckets, BUCKETS * sizeof(*graph->buckets));
	HASH_CLEAR(hh, graph->region_index);
	VEC_FOREACH(region, &graph->regions)
		free(*region);
	VEC_FREE(&graph->regions);
	*graph = (struct graph){ 0 };
}

bool graph_is_crowded(const struct graph *graph)
{
	return graph->count > CROWDED_NODES;
}

static node_id find_or_add(struct graph *graph, uint32_t region, uint64_t ip)
{
	/* Hardly a hash: neighbouring code shares cache lines of buckets this way. */
	node_id *bucket = &graph->buckets[((ip >> 2) + (region * GOLDEN_RATIO_64 >> 40)) % BUCKETS];
	for (node_id id = *bucket; id; id = graph->nodes[id].same_bucket)
		if (graph->nodes[id].ip == ip && graph->nodes[id].region == region)
			return id;

	if (graph->count == MAX_NODES)
		return NO_NODE;
	graph->nodes[graph->count] = (struct node){
		.ip = ip,
		.region = region,
		.same_bucket = *bucket,
		.kind = region == PORTAL_REGION ? NODE_PORTAL : NODE_UNDECODED,
	};
	return *bucket = graph->count++;
}

node_id graph_portal(struct graph *graph, uint64_t ip)
{
	return find_or_add(graph, PORTAL_REGION, ip);
}

static const struct region *find_region(struct graph *graph, const struct mapping *mapping, uint8_t address_bits)
{
	struct region_key key = { mapping, address_bits };
	struct region *region;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, graph->region_index, &key, sizeof(key), region);
	if (region)
		return region;

	if (!VEC_RESERVE(&graph->regions, 1) || !(region = malloc(sizeof(*region))))
		return NULL;
	*region = (struct region){ .key = key, .index = (uint32_t)graph->regions.count };
	graph->regions.items[graph->regions.count++] = region;
	HASH_ADD(hh, graph->region_index, key, sizeof(key), region);
	return region;
}

node_id graph_enter(struct graph *graph, const struct space *space, uint8_t address_bits, uint64_t ip)
{
	const struct mapping *mapping = space_find(space, ip);
	if (!mapping)
		return graph_portal(graph, ip);
	const struct region *region = find_region(graph, mapping, address_bits);
	return region ? find_or_add(graph, region->index, ip) : NO_NODE;
}

node_id graph_link(struct graph *graph, node_id id, bool taken)
{
	struct node *node = &graph->nodes[id];
	const struct region *region = graph->regions.items[node->region];
	const struct mapping *mapping = region->key.mapping;
	uint64_t ip = node_next_ip(node, taken);
	__builtin_prefetch((const void *)(region->code_bias + ip));
	bool inside = ip >= mapping->start && ip < mapping->end;
	return node->next[taken] = find_or_add(graph, inside ? node->region : PORTAL_REGION, ip);
}

static const struct function *function_at(struct region *region, uint64_t ip)
{
	const struct mapping *mapping = region->key.mapping;
	const struct function *last = region->last_function;
	if (last && ip - mapping->bias - last->start < last->end - last->start)
		return last;
	return region->last_function = mapping_function(mapping, ip);
}

bool graph_scan(const struct graph *graph, node_id id, uint64_t stop_ip, struct flow_block *ret)
{
	const struct node *node = &graph->nodes[id];
	struct region *region = graph->regions.items[node->region];
	const struct mapping *mapping = region->key.mapping;
	*ret = (struct flow_block){
		.ip = node->ip, .end = node->ip, .mapping = mapping, .address_bits = (uint8_t)region->key.address_bits
	};
	if (graph->wants_functions && !(ret->function = function_at(region, node->ip)))
		return false;

	const uint8_t *code = NULL;
	size_t available = 0;
	for (uint64_t limit = block_limit(ret);
	     ret->end < limit && ret->end != stop_ip && ret->instructions < MAX_BLOCK_INSTRUCTIONS;) {
		if (available <= MAX_INSTRUCTION_SIZE) {
			available = mapping_code(mapping, ret->end, &code);
			region->code_bias = (uintptr_t)code - ret->end;
		}
		available = MIN(available, mapping->end - ret->end);

		struct instruction instruction;
		if (!available || !instruction_decode(code, available, ret->address_bits, &instruction))
			return false;
		draft_append(ret, instruction.size);
		code += instruction.size;
		available -= instruction.size;

		if (instruction.branch != FLOW_NO_BRANCH) {
			ret->branch = instruction.branch;
			ret->target = branch_is_direct(ret->branch) ? ret->end + (uint64_t)instruction.displacement : 0;
			break;
		}
	}
	return true;
}

void graph_decode(struct graph *graph, node_id id)
{
	struct node *node = &graph->nodes[id];
	union block_draft draft;
	const struct flow_block *block = &draft.block;

	node->kind = NODE_UNUSABLE;
	if (!graph_scan(graph, id, UINT64_MAX, &draft.block) ||
	    (graph->blocks && !(graph->blocks[id] = block_store_add(graph->store, block))))
		return;
	node->kind = block->branch;
	node->instructions = block->instructions;
	node->length = (uint16_t)(block->end - block->ip);
	node->displacement = branch_is_direct(block->branch) ? (int32_t)(block->target - block->end) : 0;
}
