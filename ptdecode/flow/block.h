/* SPDX-License-Identifier: MIT */
/*
 * Where blocks live. One decoding thread fills a store. When it has grown too large the thread starts another, and the
 * old one goes once the last transcript that points into it has been delivered.
 */
#pragma once

#include "ptdecode/flow/flow.h"

enum {
	MAX_BLOCK_INSTRUCTIONS = 64
};

/* Multiplying by it spreads a key over the high bits. */
#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15ULL

/* Whether the code names the branch's target. */
static inline bool branch_is_direct(uint8_t branch)
{
	return branch == FLOW_CONDITIONAL || branch == FLOW_JUMP || branch == FLOW_CALL;
}

/* Whether only the trace can say where the flow goes. */
static inline bool branch_uses_trace(uint8_t branch)
{
	return branch != FLOW_NO_BRANCH && branch != FLOW_JUMP && branch != FLOW_CALL;
}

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

/* The fast engine's tables that transcripts point into. */
enum store_table {
	STORE_NODES,
	STORE_PASSAGES,
	STORE_TABLES
};

/* Zeroed memory that lives as long as the store; once for each table. NULL when memory ran out. */
void *block_store_table(struct block_store *store, enum store_table table, size_t size);

/* A lasting copy of a draft that the caller will not bring again. NULL when memory ran out. */
struct flow_block *block_store_add(struct block_store *store, const struct flow_block *draft);

/* The same, for a draft that may come any number of times. */
struct flow_block *block_store_intern(struct block_store *store, const struct flow_block *draft);

/* Adds to the counts of a stored block. */
void block_count(struct flow_block *block, uint64_t executed, uint64_t taken);

/* Shows the sink each block that was counted. Returns what the sink did. */
int block_store_report_counts(const struct block_store *store, const struct flow_sink *sink);
