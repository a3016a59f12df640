/* SPDX-License-Identifier: MIT */
/*
 * A thread pool that decodes batches of segments, and gives them back in the order in which they came. The calling
 * thread is one of the workers: it decodes whenever it would otherwise wait, so one job needs no other thread. A worker
 * with nothing to decode gathers the whole calls of a batch; the results of any other are left for fast_resolve().
 */
#pragma once

#include "ptdecode/flow/fast/fast.h"

enum {
	MAX_BATCH_SEGMENTS = FAST_ENGINE_MAX_SEGMENTS /* lanes stand idle at the end of each batch */
};

struct segment_batch {
	struct segment_result *results[MAX_BATCH_SEGMENTS];
	size_t count;
	uint64_t bytes;

	/* Results. */
	int status;
	struct block_store *counted_blocks; /* with final counts, or NULL; the collector drops the reference */
	uint64_t differences;
	struct ptbuf_error first_difference;
};

struct worker_pool;

/* NULL when memory ran out. */
struct worker_pool *pool_new(const struct plan *plan, unsigned jobs);

/* Waits for work under way, and frees any batches that were not collected. */
void pool_free(struct worker_pool *pool);
DEFINE_CLEANUP(struct worker_pool *, pool_free)

/* An empty batch to fill and then submit, or NULL when enough are under way. */
struct segment_batch *pool_next_batch(struct worker_pool *pool);
void pool_submit(struct worker_pool *pool);

/* The oldest batch, decoded, or NULL when none is under way. It is the caller's until the next call of any of these. */
struct segment_batch *pool_collect(struct worker_pool *pool);

/* With no batch under way: hands over one worker's blocks, with final counts, on each call, and then NULL. */
struct block_store *pool_take_blocks(struct worker_pool *pool);
