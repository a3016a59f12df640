/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/pool.h"

#include <errno.h>
#include <pthread.h>

#include "ptdecode/flow/driver/segment_decoder.h"
#include "ptdecode/flow/driver/verify.h"

enum {
	BATCHES_PER_JOB = 2
};

struct pool_worker {
	struct worker_pool *pool;
	struct segment_decoder *decoder;
	struct verifier *verifier;
	struct fast_resolver *resolver;
	struct segment_result *scratch; /* its large lists stay in this worker's processor cache */
	pthread_t thread;
};

struct batch_slot {
	struct segment_batch batch;
	bool done; /* decoded, and no worker has it */
	bool was_gathered;
};

struct worker_pool {
	const struct plan *plan;
	pthread_mutex_t lock;
	pthread_cond_t work_waiting;
	pthread_cond_t work_done;
	bool stopping;

	/* A ring: each count only grows, and collected <= started <= submitted. */
	struct batch_slot *slots;
	size_t slot_count;
	size_t collected;
	size_t started;
	size_t submitted;

	unsigned jobs;
	unsigned running; /* the first worker is the calling thread; the others start when there is work for them */
	struct pool_worker workers[];
};

static int gather_calls(struct pool_worker *worker, struct segment_result *result)
{
	const struct plan *plan = worker->pool->plan;
	if (!fast_needs_resolving(result, plan))
		return 0;
	worker->scratch = worker->scratch ?: calloc(1, sizeof(*worker->scratch));
	worker->resolver = worker->resolver ?: fast_resolver_new();
	if (!worker->scratch || !worker->resolver || !fast_resolve(worker->resolver, result, plan, worker->scratch)) {
		fast_resolver_free(TAKE(worker->resolver));
		return -ENOMEM;
	}
	result->steps.count = result->ranges.count = result->marks.count = 0;
	return result_copy_flow(result, worker->scratch) ? 0 : -ENOMEM;
}

static void gather_batch(struct pool_worker *worker, struct segment_batch *batch)
{
	for (size_t i = 0; i < batch->count && !batch->status; i++)
		batch->status = gather_calls(worker, batch->results[i]);
}

static void decode_batch(struct pool_worker *worker, struct segment_batch *batch)
{
	struct segment_result *results[MAX_BATCH_SEGMENTS];
	size_t count = 0;
	for (size_t i = 0; i < batch->count; i++)
		if (!batch->results[i]->was_kept)
			results[count++] = batch->results[i];
	if (!count)
		return;

	batch->status = segment_decoder_run(worker->decoder, results, count);
	for (size_t i = 0; i < count && worker->verifier && !batch->status; i++) {
		int r = verifier_check(worker->verifier, results[i],
				       batch->differences ? NULL : &batch->first_difference);
		if (r < 0)
			batch->status = r;
		batch->differences += r > 0;
	}
	if (segment_decoder_is_nearly_full(worker->decoder))
		batch->counted_blocks = segment_decoder_take_blocks(worker->decoder);
}

/* The decoded batch that will be collected last, of those whose whole calls have yet to be gathered; or NULL. */
static struct batch_slot *slot_to_gather(struct worker_pool *pool)
{
	for (size_t i = pool->started; pool->plan->call_form && i-- > pool->collected;) {
		struct batch_slot *slot = &pool->slots[i % pool->slot_count];
		if (slot->done && !slot->was_gathered)
			return slot;
	}
	return NULL;
}

/*
 * With the lock held: decodes a batch if one is waiting, or else gathers the whole calls of one. Gathering comes second
 * because the calling thread can do it as it delivers, with no copy, and has then less need to warm caches of its own.
 */
static bool work(struct pool_worker *worker)
{
	struct worker_pool *pool = worker->pool;
	bool gathers = pool->started == pool->submitted;
	struct batch_slot *slot = gathers ? slot_to_gather(pool) : &pool->slots[pool->started++ % pool->slot_count];
	if (!slot)
		return false;

	slot->done = false;
	slot->was_gathered = gathers;
	pthread_mutex_unlock(&pool->lock);
	(gathers ? gather_batch : decode_batch)(worker, &slot->batch);
	pthread_mutex_lock(&pool->lock);
	slot->done = true;
	pthread_cond_signal(&pool->work_done);
	return true;
}

static void *work_until_stopped(void *argument)
{
	struct pool_worker *worker = argument;
	struct worker_pool *pool = worker->pool;
	pthread_mutex_lock(&pool->lock);
	while (!pool->stopping)
		if (!work(worker))
			pthread_cond_wait(&pool->work_waiting, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

struct worker_pool *pool_new(const struct plan *plan, unsigned jobs)
{
	AUTO(pool_freep) struct worker_pool *pool = calloc(1, sizeof(*pool) + jobs * sizeof(struct pool_worker));
	if (!pool)
		return NULL;
	*pool = (struct worker_pool){
		.plan = plan,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.work_waiting = PTHREAD_COND_INITIALIZER,
		.work_done = PTHREAD_COND_INITIALIZER,
		.slot_count = jobs == 1 ? 1 : jobs * BATCHES_PER_JOB,
		.jobs = jobs,
		.running = 1,
	};
	pool->slots = calloc(pool->slot_count, sizeof(*pool->slots));

	for (struct pool_worker *worker = pool->workers; worker < pool->workers + jobs; worker++) {
		*worker = (struct pool_worker){ .pool = pool,
						.decoder = segment_decoder_new(plan),
						.verifier = plan->options.verify ? verifier_new(plan) : NULL };
		if (!worker->decoder || (plan->options.verify && !worker->verifier))
			return NULL;
	}
	return pool->slots ? TAKE(pool) : NULL;
}

void pool_free(struct worker_pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	pthread_cond_broadcast(&pool->work_waiting);
	pthread_mutex_unlock(&pool->lock);
	for (unsigned i = 1; i < pool->running; i++)
		pthread_join(pool->workers[i].thread, NULL);

	for (; pool->collected < pool->submitted; pool->collected++) {
		struct segment_batch *batch = &pool->slots[pool->collected % pool->slot_count].batch;
		for (size_t i = 0; i < batch->count; i++)
			result_free(batch->results[i]);
		block_store_unref(batch->counted_blocks);
	}
	for (unsigned i = 0; i < pool->jobs; i++) {
		segment_decoder_free(pool->workers[i].decoder);
		verifier_free(pool->workers[i].verifier);
		fast_resolver_free(pool->workers[i].resolver);
		result_free(pool->workers[i].scratch);
	}
	free(pool->slots);
	free(pool);
}

struct segment_batch *pool_next_batch(struct worker_pool *pool)
{
	if (pool->submitted - pool->collected == pool->slot_count)
		return NULL;
	struct batch_slot *slot = &pool->slots[pool->submitted % pool->slot_count];
	*slot = (struct batch_slot){ 0 };
	return &slot->batch;
}

void pool_submit(struct worker_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	size_t under_way = ++pool->submitted - pool->collected;
	pthread_cond_signal(&pool->work_waiting);
	pthread_mutex_unlock(&pool->lock);

	/* If the thread cannot be created, the decode is only slower. */
	struct pool_worker *worker = &pool->workers[pool->running];
	if (pool->running < pool->jobs && under_way > pool->running &&
	    pthread_create(&worker->thread, NULL, work_until_stopped, worker) == 0)
		pool->running++;
}

struct segment_batch *pool_collect(struct worker_pool *pool)
{
	if (pool->collected == pool->submitted)
		return NULL;

	pthread_mutex_lock(&pool->lock);
	struct batch_slot *slot = &pool->slots[pool->collected++ % pool->slot_count];
	while (!slot->done)
		if (!work(&pool->workers[0]))
			pthread_cond_wait(&pool->work_done, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	return &slot->batch;
}

struct block_store *pool_take_blocks(struct worker_pool *pool)
{
	struct block_store *store = NULL;
	for (unsigned i = 0; i < pool->running && !store; i++)
		store = segment_decoder_take_blocks(pool->workers[i].decoder);
	return store;
}
