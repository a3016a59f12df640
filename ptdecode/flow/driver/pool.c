/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/pool.h"

#include <errno.h>

#include "base/thread.h"
#include "ptdecode/flow/driver/segment_decoder.h"
#include "ptdecode/flow/driver/verify.h"

enum {
	BATCHES_PER_JOB = 4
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
	pthread_cond_t changed;
	bool stopping;

	const struct pool_callbacks *callbacks; /* NULL unless pool_run() is under way */
	bool is_in_callback;
	int status; /* for pool_run() to return */

	/* A ring: each count only grows, and delivered <= started <= submitted. */
	struct batch_slot *slots;
	size_t slot_count;
	size_t delivered;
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

/* Each worker does this and unequip() for itself, since clearing and freeing the memory takes a millisecond or more. */
static bool equip(struct pool_worker *worker)
{
	const struct plan *plan = worker->pool->plan;
	worker->decoder = worker->decoder ?: segment_decoder_new(plan);
	if (plan->options.verify && !worker->verifier)
		worker->verifier = verifier_new(plan);
	return worker->decoder && (worker->verifier || !plan->options.verify);
}

static void unequip(struct pool_worker *worker)
{
	segment_decoder_free(worker->decoder);
	verifier_free(worker->verifier);
	fast_resolver_free(worker->resolver);
	result_free(worker->scratch);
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

	batch->status = equip(worker) ? segment_decoder_run(worker->decoder, results, count) : -ENOMEM;
	for (size_t i = 0; i < count && worker->verifier && !batch->status; i++) {
		int r = verifier_check(worker->verifier, results[i],
				       batch->differences ? NULL : &batch->first_difference);
		if (r < 0)
			batch->status = r;
		batch->differences += r > 0;
	}
	if (worker->decoder && segment_decoder_is_nearly_full(worker->decoder))
		batch->counted_blocks = segment_decoder_take_blocks(worker->decoder);
}

static struct batch_slot *slot_at(const struct worker_pool *pool, size_t number)
{
	return &pool->slots[number % pool->slot_count];
}

/* The decoded batch that will be delivered last, of those whose whole calls have yet to be gathered; or NULL. */
static struct batch_slot *slot_to_gather(const struct worker_pool *pool)
{
	for (size_t i = pool->started; pool->plan->call_form && i-- > pool->delivered;)
		if (slot_at(pool, i)->done && !slot_at(pool, i)->was_gathered)
			return slot_at(pool, i);
	return NULL;
}

static void *work_until_stopped(void *argument);

/* Call the functions from here to work() with the lock held. Each lets go of it while it works. */
static int fill_slots(struct worker_pool *pool)
{
	for (size_t under_way; (under_way = pool->submitted - pool->delivered) < pool->slot_count;) {
		struct batch_slot *slot = slot_at(pool, pool->submitted);
		pthread_mutex_unlock(&pool->lock);
		*slot = (struct batch_slot){ 0 };
		int r = pool->callbacks->fill(pool->callbacks->context, &slot->batch, under_way);

		/* If the thread cannot be created, the decode is only slower. */
		struct pool_worker *worker = &pool->workers[pool->running];
		if (slot->batch.count && pool->running < pool->jobs && under_way >= pool->running)
			pool->running += thread_start_on_other_cpu(&worker->thread, work_until_stopped, worker);

		pthread_mutex_lock(&pool->lock);
		pool->submitted += slot->batch.count > 0;
		if (r || !slot->batch.count)
			return r;
		pthread_cond_signal(&pool->changed);
	}
	return 0;
}

static int deliver_oldest(struct worker_pool *pool)
{
	struct batch_slot *slot = slot_at(pool, pool->delivered);
	slot->done = false;
	pthread_mutex_unlock(&pool->lock);
	int r = pool->callbacks->deliver(pool->callbacks->context, &slot->batch);
	pthread_mutex_lock(&pool->lock);
	pool->delivered++;
	return r;
}

static bool can_deliver(const struct worker_pool *pool)
{
	return pool->delivered < pool->started && slot_at(pool, pool->delivered)->done;
}

static void run_callbacks(struct worker_pool *pool)
{
	pool->is_in_callback = true;
	pool->status = (can_deliver(pool) ? deliver_oldest(pool) : 0) ?: fill_slots(pool);
	pool->is_in_callback = false;
	if (pool->status || pool->delivered == pool->submitted) {
		pool->callbacks = NULL;
		pthread_cond_broadcast(&pool->changed);
	}
}

/* False when there is nothing to do. Gathering comes last, since a delivery can do it too, and with no copy. */
static bool work(struct pool_worker *worker)
{
	struct worker_pool *pool = worker->pool;
	if (!pool->callbacks)
		return false;
	if (!pool->is_in_callback && can_deliver(pool)) {
		run_callbacks(pool);
		return true;
	}

	bool gathers = pool->started == pool->submitted;
	struct batch_slot *slot = gathers ? slot_to_gather(pool) : slot_at(pool, pool->started++);
	if (!slot)
		return false;
	slot->done = false;
	slot->was_gathered = gathers;
	pthread_mutex_unlock(&pool->lock);
	(gathers ? gather_batch : decode_batch)(worker, &slot->batch);
	pthread_mutex_lock(&pool->lock);
	slot->done = true;
	return true;
}

static void *work_until_stopped(void *argument)
{
	struct pool_worker *worker = argument;
	struct worker_pool *pool = worker->pool;
	pthread_mutex_lock(&pool->lock);
	while (!pool->stopping)
		if (!work(worker))
			pthread_cond_wait(&pool->changed, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	unequip(worker);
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
		.changed = PTHREAD_COND_INITIALIZER,
		.slot_count = jobs == 1 ? 1 : jobs * BATCHES_PER_JOB,
		.jobs = jobs,
		.running = 1,
	};
	pool->slots = calloc(pool->slot_count, sizeof(*pool->slots));
	for (unsigned i = 0; i < jobs; i++)
		pool->workers[i].pool = pool;
	return pool->slots ? TAKE(pool) : NULL;
}

void pool_free(struct worker_pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	pthread_cond_broadcast(&pool->changed);
	pthread_mutex_unlock(&pool->lock);
	unequip(&pool->workers[0]);
	for (unsigned i = 1; i < pool->running; i++)
		pthread_join(pool->workers[i].thread, NULL);

	for (; pool->delivered < pool->submitted; pool->delivered++) {
		struct segment_batch *batch = &slot_at(pool, pool->delivered)->batch;
		for (size_t i = 0; i < batch->count; i++)
			result_free(batch->results[i]);
		block_store_unref(batch->counted_blocks);
	}
	free(pool->slots);
	free(pool);
}

int pool_run(struct worker_pool *pool, const struct pool_callbacks *callbacks)
{
	pthread_mutex_lock(&pool->lock);
	pool->callbacks = callbacks;
	run_callbacks(pool);
	while (pool->callbacks)
		if (!work(&pool->workers[0]))
			pthread_cond_wait(&pool->changed, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	return pool->status;
}

struct block_store *pool_take_blocks(struct worker_pool *pool)
{
	struct block_store *store = NULL;
	for (unsigned i = 0; i < pool->running && !store; i++)
		store = pool->workers[i].decoder ? segment_decoder_take_blocks(pool->workers[i].decoder) : NULL;
	return store;
}
