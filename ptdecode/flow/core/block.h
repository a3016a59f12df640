/* SPDX-License-Identifier: MIT */
/*
 * The store that owns blocks. One decoding thread fills a store. When it has grown too large the thread starts another,
 * and the old one is freed once the last result that points into it has been delivered.
 */
#pragma once

#include "ptdecode/flow/instruction.h"

enum {
	MAX_BLOCK_INSTRUCTIONS = 64,
	MAX_STORE_TABLES = 2,
};

/* Multiplying by it spreads a key over the high bits. */
#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15ULL

/* A block being put together. */
union block_draft {
	struct flow_block block;
	uint8_t room[sizeof(struct flow_block) + MAX_BLOCK_INSTRUCTIONS];
};

static inline void draft_append(struct flow_block *draft, uint8_t size)
{
	draft->sizes[draft->instructions++] = size;
	draft->end += size;
}

/* The first address at which no instruction of a block may start. Both engines cut their blocks there. */
static inline uint64_t block_limit(const struct flow_block *block)
{
	uint64_t function_end = block->function ? block->function->end + block->mapping->bias : UINT64_MAX;
	return function_end > block->ip && function_end < block->mapping->end ? function_end : block->mapping->end;
}

/* For an address within `mapping`, which has the function. */
static inline bool function_holds(const struct function *function, const struct mapping *mapping, uint64_t ip)
{
	return ip - mapping->bias - function->start < function->end - function->start;
}

static inline uint64_t block_checksum(const struct flow_block *block, bool taken)
{
	uint64_t mixed = (block->ip * GOLDEN_RATIO_64 + 2 * block->end + taken) * GOLDEN_RATIO_64;
	return mixed ^ mixed >> 32;
}

bool blocks_are_equal(const struct flow_block *a, const struct flow_block *b);

struct block_store;

/* With one reference. NULL when memory ran out. */
struct block_store *block_store_new(void);
struct block_store *block_store_ref(struct block_store *store);
void block_store_unref(struct block_store *store);
size_t block_store_bytes(const struct block_store *store);

/*
 * Zeroed memory for an engine's table that results point into. It lives as long as the store, which holds up to
 * MAX_STORE_TABLES. NULL when memory ran out.
 */
void *block_store_table(struct block_store *store, size_t size);

/* Stores a copy of a draft that the caller will not add again. NULL when memory ran out. */
struct flow_block *block_store_add(struct block_store *store, const struct flow_block *draft);

/* Returns the stored copy of a draft, which is made on the first call. NULL when memory ran out. */
struct flow_block *block_store_intern(struct block_store *store, const struct flow_block *draft);

/* Adds to the counts of a stored block. */
void block_count(struct flow_block *block, uint64_t executed, uint64_t taken);

/* Adds to how often a stored block went to `to`. Running out of memory fails block_store_report_counts(). */
void block_count_target(struct flow_block *block, uint64_t to, uint64_t count);

/* Calls sink->count and sink->target for all that was counted, until one returns other than 0, and returns that. */
int block_store_report_counts(const struct block_store *store, const struct flow_sink *sink);
