/* SPDX-License-Identifier: MIT */
/*
 * A thread pool that decodes batches of segments, and delivers them in the order in which they were filled. The calling
 * thread is one of the workers, so one job needs no other thread.
 *
 * Only one worker at a time can deliver, so whichever is free does that first. Otherwise it decodes a batch, or failing
 * that gathers the whole calls of one. The results of a batch that none has gathered are left for fast_resolve().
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
	struct block_store *counted_blocks; /* with final counts, or NULL */
	uint64_t differences;
	struct ptbuf_error first_difference;
};

/* Any worker may call these, but only one at a time. They return 0 to go on. */
struct pool_callbacks {
	void *context;
	/* A batch that stays empty is offered again after the next delivery. */
	int (*fill)(void *context, struct segment_batch *batch, size_t under_way);
	/* Takes over the batch's results and its reference to `counted_blocks`. */
	int (*deliver)(void *context, struct segment_batch *batch);
};

struct worker_pool;

/* NULL when memory ran out. */
struct worker_pool *pool_new(const struct plan *plan, unsigned jobs);

/* Waits for work under way, and frees any batches that were not delivered. */
void pool_free(struct worker_pool *pool);
DEFINE_CLEANUP(struct worker_pool *, pool_free)

/*
 * Returns 0 once all batches are delivered and `fill` has no more. If a callback returns something else, so does this,
 * and the pool is only fit to be freed.
 */
int pool_run(struct worker_pool *pool, const struct pool_callbacks *callbacks);

/* With no batch under way: hands over one worker's blocks, with final counts, on each call, and then NULL. */
struct block_store *pool_take_blocks(struct worker_pool *pool);
