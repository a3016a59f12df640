/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/crew.h"

#include <errno.h>
#include <pthread.h>

#include "ptdecode/flow/engine.h"
#include "ptdecode/flow/verify.h"

enum {
	BATCHES_PER_JOB = 3
};

struct member {
	struct crew *crew;
	struct engine *engine;
	struct verifier *verifier;
	pthread_t thread;
};

struct slot {
	struct batch batch;
	bool done;
};

struct crew {
	pthread_mutex_t lock;
	pthread_cond_t work_waiting;
	pthread_cond_t work_done;
	bool dismissed;

	/* A ring: each count only grows, and collected <= started <= submitted. */
	struct slot *slots;
	size_t slot_count;
	size_t collected;
	size_t started;
	size_t submitted;

	unsigned jobs;
	unsigned hired; /* the first member is the calling thread; the others start when there is work for them */
	struct member members[];
};

static void decode_batch(struct member *member, struct batch *batch)
{
	batch->status = engine_decode(member->engine, batch->transcripts, batch->count);
	for (size_t i = 0; i < batch->count && member->verifier && !batch->status; i++) {
		int r = verifier_check(member->verifier, batch->transcripts[i],
				       batch->differences ? NULL : &batch->first_difference);
		if (r < 0)
			batch->status = r;
		batch->differences += r > 0;
	}
	if (engine_is_crowded(member->engine))
		batch->retired = engine_retire(member->engine);
}

/* With the lock held: decodes a batch if one is waiting. */
static bool work(struct member *member)
{
	struct crew *crew = member->crew;
	if (crew->started == crew->submitted)
		return false;

	struct slot *slot = &crew->slots[crew->started++ % crew->slot_count];
	pthread_mutex_unlock(&crew->lock);
	decode_batch(member, &slot->batch);
	pthread_mutex_lock(&crew->lock);
	slot->done = true;
	pthread_cond_signal(&crew->work_done);
	return true;
}

static void *work_until_dismissed(void *argument)
{
	struct member *member = argument;
	struct crew *crew = member->crew;
	pthread_mutex_lock(&crew->lock);
	while (!crew->dismissed)
		if (!work(member))
			pthread_cond_wait(&crew->work_waiting, &crew->lock);
	pthread_mutex_unlock(&crew->lock);
	return NULL;
}

struct crew *crew_new(const struct plan *plan, unsigned jobs)
{
	AUTO(crew_freep) struct crew *crew = calloc(1, sizeof(*crew) + jobs * sizeof(struct member));
	if (!crew)
		return NULL;
	*crew = (struct crew){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.work_waiting = PTHREAD_COND_INITIALIZER,
		.work_done = PTHREAD_COND_INITIALIZER,
		.slot_count = jobs == 1 ? 1 : jobs * BATCHES_PER_JOB,
		.jobs = jobs,
		.hired = 1,
	};
	crew->slots = calloc(crew->slot_count, sizeof(*crew->slots));

	for (struct member *member = crew->members; member < crew->members + jobs; member++) {
		*member = (struct member){ .crew = crew,
					   .engine = engine_new(plan),
					   .verifier = plan->options.verify ? verifier_new(plan) : NULL };
		if (!member->engine || (plan->options.verify && !member->verifier))
			return NULL;
	}
	return crew->slots ? TAKE(crew) : NULL;
}

void crew_free(struct crew *crew)
{
	if (!crew)
		return;
	pthread_mutex_lock(&crew->lock);
	crew->dismissed = true;
	pthread_cond_broadcast(&crew->work_waiting);
	pthread_mutex_unlock(&crew->lock);
	for (unsigned i = 1; i < crew->hired; i++)
		pthread_join(crew->members[i].thread, NULL);

	for (; crew->collected < crew->submitted; crew->collected++) {
		struct batch *batch = &crew->slots[crew->collected % crew->slot_count].batch;
		for (size_t i = 0; i < batch->count; i++)
			transcript_free(batch->transcripts[i]);
		block_store_unref(batch->retired);
	}
	for (unsigned i = 0; i < crew->jobs; i++) {
		engine_free(crew->members[i].engine);
		verifier_free(crew->members[i].verifier);
	}
	free(crew->slots);
	free(crew);
}

struct batch *crew_vacancy(struct crew *crew)
{
	if (crew->submitted - crew->collected == crew->slot_count)
		return NULL;
	struct slot *slot = &crew->slots[crew->submitted % crew->slot_count];
	*slot = (struct slot){ 0 };
	return &slot->batch;
}

void crew_submit(struct crew *crew)
{
	pthread_mutex_lock(&crew->lock);
	size_t under_way = ++crew->submitted - crew->collected;
	pthread_cond_signal(&crew->work_waiting);
	pthread_mutex_unlock(&crew->lock);

	/* A thread that cannot be had only makes the decode slower. */
	struct member *member = &crew->members[crew->hired];
	if (crew->hired < crew->jobs && under_way > crew->hired &&
	    pthread_create(&member->thread, NULL, work_until_dismissed, member) == 0)
		crew->hired++;
}

struct batch *crew_collect(struct crew *crew)
{
	if (crew->collected == crew->submitted)
		return NULL;

	struct slot *slot = &crew->slots[crew->collected++ % crew->slot_count];
	pthread_mutex_lock(&crew->lock);
	while (!slot->done)
		if (!work(&crew->members[0]))
			pthread_cond_wait(&crew->work_done, &crew->lock);
	pthread_mutex_unlock(&crew->lock);
	return &slot->batch;
}

struct block_store *crew_retire(struct crew *crew)
{
	struct block_store *store = NULL;
	for (unsigned i = 0; i < crew->hired && !store; i++)
		store = engine_retire(crew->members[i].engine);
	return store;
}
