/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/graph.h"

#include <uthash.h>

#include "base/macro.h"
#include "ptdecode/flow/instruction.h"
#include "ptdecode/flow/pages.h"

enum {
	NEARLY_FULL_NODES = MAX_NODES / 4 * 3,
	BUCKETS = 1 << 18,
	BUCKET_SPAN = 16, /* in bytes of code */
	BUCKET_MARKS = 12,
	EXTERNAL_REGION = 0,
	PREFETCHED_CODE = 4 * CACHE_LINE,
};

struct node_bucket {
	node_id newest : 32 - BUCKET_MARKS;
	uint32_t marks : BUCKET_MARKS; /* each of its nodes sets one, so that most searches that would fail read none */
};

_Static_assert(MAX_NODES <= 1 << (32 - BUCKET_MARKS), "a bucket must have room for any node");

/* In one piece, so that a small graph touches one huge page. */
#define INDEX_SIZE (BUCKETS * sizeof(struct node_bucket) + MAX_NODES * sizeof(struct node_links))

/* One mapping, read as code of one width. */
struct region {
	struct region_key {
		const struct mapping *mapping;
		uint64_t address_bits;
	} key;
	uint32_t index;
	uint64_t code_start, code_end;        /* the addresses that mapping_code() last gave the bytes of */
	uintptr_t code_bias;                  /* from those to the bytes; it is a good guess for other addresses too */
	const struct function *last_function; /* that a block was found in; the next is often there too */
	UT_hash_handle hh;
};

bool graph_init(struct graph *graph, struct block_store *store, bool wants_blocks, bool wants_functions)
{
	*graph = (struct graph){
		.nodes = block_store_table(store, MAX_NODES * sizeof(*graph->nodes)),
		.blocks = wants_blocks ? pages_alloc(MAX_NODES * sizeof(*graph->blocks)) : NULL,
		.buckets = pages_alloc(INDEX_SIZE),
		.count = OFF_NODE + 1,
		.store = store,
		.wants_functions = wants_functions,
	};
	if (!graph->nodes || (wants_blocks && !graph->blocks) || !graph->buckets || !VEC_PUSH(&graph->regions, NULL))
		return false;
	graph->links = (struct node_links *)(graph->buckets + BUCKETS);
	for (node_id id = NO_NODE; id <= OFF_NODE; id++)
		graph->links[id].kind = graph->nodes[id].kind = NODE_UNUSABLE;
	return true;
}

void graph_free(struct graph *graph)
{
	pages_free(graph->blocks, MAX_NODES * sizeof(*graph->blocks));
	pages_free(graph->buckets, INDEX_SIZE);
	HASH_CLEAR(hh, graph->region_index);
	VEC_FOREACH(region, &graph->regions)
		free(*region);
	VEC_FREE(&graph->regions);
	*graph = (struct graph){ 0 };
}

bool graph_is_nearly_full(const struct graph *graph)
{
	return graph->count > NEARLY_FULL_NODES;
}

/* The address is not mixed, so that neighbouring code has its buckets in the same cache lines. */
static struct node_bucket *bucket_of(const struct graph *graph, uint32_t region, uint64_t ip)
{
	return &graph->buckets[(ip / BUCKET_SPAN + (region * GOLDEN_RATIO_64 >> 40)) % BUCKETS];
}

static unsigned mark_of(uint64_t ip)
{
	return 1U << ((ip * GOLDEN_RATIO_64 >> 32) * BUCKET_MARKS >> 32);
}

static node_id find_or_add(struct graph *graph, uint32_t region, uint64_t ip)
{
	struct node_bucket *bucket = bucket_of(graph, region, ip);
	unsigned mark = mark_of(ip);
	if (bucket->marks & mark)
		for (node_id id = bucket->newest; id; id = graph->nodes[id].same_bucket) {
			__builtin_prefetch(&graph->links[id]);
			if (graph->nodes[id].ip == ip && graph->nodes[id].region == region)
				return id;
		}

	if (graph->count == MAX_NODES)
		return NO_NODE;
	graph->nodes[graph->count] = (struct node){
		.ip = ip,
		.region = region,
		.same_bucket = bucket->newest,
		.kind = region == EXTERNAL_REGION ? NODE_EXTERNAL : NODE_UNDECODED,
	};
	graph->links[graph->count] = (struct node_links){ .kind = graph->nodes[graph->count].kind };
	*bucket = (struct node_bucket){ graph->count, bucket->marks | mark };
	return graph->count++;
}

node_id graph_external(struct graph *graph, uint64_t ip)
{
	return find_or_add(graph, EXTERNAL_REGION, ip);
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
		return graph_external(graph, ip);
	const struct region *region = graph->last_region;
	if (!region || region->key.mapping != mapping || region->key.address_bits != address_bits)
		graph->last_region = region = find_region(graph, mapping, address_bits);
	return region ? find_or_add(graph, region->index, ip) : NO_NODE;
}

/* Starts to load what finding and disassembling a node there will read. */
static void prefetch_address(const struct graph *graph, uint32_t region, uint64_t ip)
{
	__builtin_prefetch((const void *)(graph->regions.items[region]->code_bias + ip));
	__builtin_prefetch(bucket_of(graph, region, ip));
}

node_id graph_link(struct graph *graph, node_id id, bool taken)
{
	struct node *node = &graph->nodes[id];
	const struct region *region = graph->regions.items[node->region];
	const struct mapping *mapping = region->key.mapping;
	uint64_t ip = node_next_ip(node, taken);
	if (ip < mapping->start || ip >= mapping->end)
		return graph_external(graph, ip);

	bool is_far = taken && (node->displacement > PREFETCHED_CODE || node->displacement < -PREFETCHED_CODE);
	for (size_t ahead = 0; is_far && ahead < PREFETCHED_CODE; ahead += CACHE_LINE)
		prefetch_address(graph, node->region, ip + ahead);
	node_id next = find_or_add(graph, node->region, ip);
	if (taken)
		graph->links[id].target = next;
	else
		graph->links[id].fall_through = next;
	return next;
}

static const struct function *function_at(struct region *region, uint64_t ip)
{
	const struct mapping *mapping = region->key.mapping;
	const struct function *last = region->last_function;
	if (last && function_holds(last, mapping, ip))
		return last;
	return region->last_function = mapping_function(mapping, ip);
}

/* As mapping_code(). */
static size_t region_code(struct region *region, uint64_t ip, const uint8_t **ret_code)
{
	if (ip < region->code_start || ip >= region->code_end || region->code_end - ip <= MAX_INSTRUCTION_SIZE) {
		size_t available = mapping_code(region->key.mapping, ip, ret_code);
		if (!available)
			return 0;
		region->code_start = ip;
		region->code_end = ip + available;
		region->code_bias = (uintptr_t)*ret_code - ip;
	}
	*ret_code = (const uint8_t *)(region->code_bias + ip);
	return region->code_end - ip;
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
		if (available <= MAX_INSTRUCTION_SIZE)
			available = region_code(region, ret->end, &code);

		if (!available)
			return false;
		if (LIKELY(ret->address_bits == 64)) {
			size_t count = MAX_BLOCK_INSTRUCTIONS - ret->instructions - 1U;
			size_t size =
				instructions_size_plain(code, available, MIN(limit - ret->end, stop_ip - ret->end),
							ret->sizes + ret->instructions, &count);
			ret->instructions += (uint8_t)count;
			ret->end += size;
			code += size;
			available -= size;
		}

		struct instruction instruction;
		if (UNLIKELY(!instruction_decode(code, available, ret->address_bits, &instruction))) {
			/* paging.c looks for these at the kernel's addresses alone. */
			if (!(node->ip >> 63) || ret->address_bits != 64 || !instruction_writes_cr3(code, available))
				return false;
			instruction.branch = FLOW_NO_BRANCH;
		}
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

static bool is_in_function(const struct flow_block *block, uint64_t ip)
{
	const struct mapping *mapping = block->mapping;
	return ip >= mapping->start && ip < mapping->end && function_holds(block->function, mapping, ip);
}

/* For node_links.stays. */
static unsigned edges_that_stay(const struct flow_block *block)
{
	if (!block->function || block->branch > FLOW_JUMP)
		return 0;
	return is_in_function(block, block->end) | is_in_function(block, block->target) << 1;
}

void graph_decode(struct graph *graph, node_id id)
{
	struct node *node = &graph->nodes[id];
	union block_draft draft;
	const struct flow_block *block = &draft.block;

	graph->links[id].kind = node->kind = NODE_UNUSABLE;
	if (!graph_scan(graph, id, UINT64_MAX, &draft.block) ||
	    (graph->blocks && !(graph->blocks[id] = block_store_add(graph->store, block))))
		return;
	node->kind = block->branch;
	node->instructions = block->instructions;
	node->length = (uint16_t)(block->end - block->ip);
	node->displacement = branch_is_direct(block->branch) ? (int32_t)(block->target - block->end) : 0;
	prefetch_address(graph, node->region, node_next_ip(node, true));
	graph->links[id] = (struct node_links){ .instructions = node->instructions,
						.uses_bit = node->kind == FLOW_CONDITIONAL || node->kind == FLOW_RETURN,
						.growth = node_pushes_return(node) - (node->kind == FLOW_RETURN),
						.stays = edges_that_stay(block),
						.kind = node->kind };
}
