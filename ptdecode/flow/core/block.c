/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/core/block.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <uthash.h>

#include "ptdecode/flow/pages.h"

enum {
	INTERN_BUCKET_BITS = 16
};

/* Stands right before each stored flow_block. */
struct block_header {
	struct block_store *store;
	struct block_header *older;
	struct block_header *same_bucket;
	uint64_t executed;
	uint64_t taken;
};

struct target_count {
	struct target_key {
		const struct flow_block *block;
		uint64_t to;
	} key;
	uint64_t count;
	UT_hash_handle hh;
};

struct block_store {
	atomic_uint references;
	struct arena blocks;
	struct arena notes; /* used only by the thread that calls the sink */
	struct {
		void *pages;
		size_t size;
	} tables[MAX_STORE_TABLES];
	size_t table_count;
	struct target_count *targets; /* a hash table, with its entries in `blocks` */
	bool lost_a_target;
	struct block_header *newest;
	struct block_header *buckets[1 << INTERN_BUCKET_BITS];
};

static struct block_header *header_of(struct flow_block *block)
{
	return (struct block_header *)block - 1;
}

static struct flow_block *block_of(struct block_header *header)
{
	return (struct flow_block *)(header + 1);
}

bool blocks_are_equal(const struct flow_block *a, const struct flow_block *b)
{
	return a->ip == b->ip && a->mapping == b->mapping && a->instructions == b->instructions &&
	       a->branch == b->branch && a->target == b->target && a->address_bits == b->address_bits &&
	       memcmp(a->sizes, b->sizes, a->instructions) == 0;
}

struct block_store *block_store_new(void)
{
	struct block_store *store = calloc(1, sizeof(*store));
	if (store)
		store->references = 1;
	return store;
}

struct block_store *block_store_ref(struct block_store *store)
{
	store->references++;
	return store;
}

void block_store_unref(struct block_store *store)
{
	if (!store || --store->references)
		return;
	HASH_CLEAR(hh, store->targets);
	arena_free(&store->blocks);
	arena_free(&store->notes);
	for (size_t i = 0; i < store->table_count; i++)
		pages_free(store->tables[i].pages, store->tables[i].size);
	free(store);
}

size_t block_store_bytes(const struct block_store *store)
{
	return store->blocks.total;
}

void *block_store_table(struct block_store *store, size_t size)
{
	size_t table = store->table_count++;
	store->tables[table].size = size;
	return store->tables[table].pages = pages_alloc(size);
}

struct flow_block *block_store_add(struct block_store *store, const struct flow_block *draft)
{
	size_t size = offsetof(struct flow_block, sizes) + draft->instructions;
	struct block_header *header = arena_alloc(&store->blocks, sizeof(*header) + size);
	if (!header)
		return NULL;
	*header = (struct block_header){ .store = store, .older = store->newest };
	store->newest = header;
	return memcpy(block_of(header), draft, size);
}

struct flow_block *block_store_intern(struct block_store *store, const struct flow_block *draft)
{
	uint64_t hash = (draft->end + (uintptr_t)draft->mapping + (draft->ip << 20)) * GOLDEN_RATIO_64;
	struct block_header **bucket = &store->buckets[hash >> (64 - INTERN_BUCKET_BITS)];
	for (struct block_header *header = *bucket; header; header = header->same_bucket)
		if (blocks_are_equal(block_of(header), draft))
			return block_of(header);

	struct flow_block *block = block_store_add(store, draft);
	if (block) {
		header_of(block)->same_bucket = *bucket;
		*bucket = header_of(block);
	}
	return block;
}

void block_count(struct flow_block *block, uint64_t executed, uint64_t taken)
{
	header_of(block)->executed += executed;
	header_of(block)->taken += taken;
}

void block_count_target(struct flow_block *block, uint64_t to, uint64_t count)
{
	struct block_store *store = header_of(block)->store;
	struct target_key key = { block, to };
	unsigned hash = (unsigned)(((uintptr_t)block * GOLDEN_RATIO_64 + to) * GOLDEN_RATIO_64 >> 32);
	struct target_count *entry;
	HASH_FIND_BYHASHVALUE(hh, store->targets, &key, sizeof(key), hash, entry);
	if (!entry && (entry = arena_alloc(&store->blocks, sizeof(*entry)))) {
		*entry = (struct target_count){ .key = key };
		HASH_ADD_BYHASHVALUE(hh, store->targets, key, sizeof(key), hash, entry);
	}
	if (entry && entry->hh.tbl)
		entry->count += count;
	else
		store->lost_a_target = true;
}

int block_store_report_counts(const struct block_store *store, const struct flow_sink *sink)
{
	int r = store->lost_a_target ? -ENOMEM : 0;
	for (const struct target_count *entry = store->targets; entry && !r; entry = entry->hh.next)
		r = sink->target(sink->context, entry->key.block, entry->key.to, entry->count);
	for (struct block_header *header = store->newest; header && sink->count && !r; header = header->older)
		if (header->executed)
			r = sink->count(sink->context, block_of(header), header->executed, header->taken);
	return r;
}

void *flow_note_alloc(struct flow_block *block, size_t size)
{
	return arena_alloc(&header_of(block)->store->notes, size);
}
