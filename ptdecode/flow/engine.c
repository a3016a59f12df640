/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/engine.h"

#include <errno.h>

#include "base/macro.h"
#include "ptdecode/flow/lane.h"
#include "ptdecode/flow/libipt_engine.h"
#include "ptdecode/flow/simplify.h"

#define CROWDED_STORE (64 * MIB)

struct engine {
	const struct plan *plan;
	struct block_store *store;
	struct fast_cache cache;

	struct lane lanes[MAX_LANES];
	struct walker walkers[MAX_LANES];
};

struct engine *engine_new(const struct plan *plan)
{
	struct engine *engine = calloc(1, sizeof(*engine));
	if (!engine)
		return NULL;
	engine->plan = plan;
	engine->cache.walkers = engine->walkers;
	engine->cache.has_vectors = !plan->options.portable && __builtin_cpu_supports("avx2");
	for (size_t i = 0; i < MAX_LANES; i++) {
		engine->walkers[i].cache = &engine->cache;
		engine->lanes[i].walker = &engine->walkers[i];
	}
	return engine;
}

struct block_store *engine_retire(struct engine *engine)
{
	struct fast_cache *cache = &engine->cache;
	if (engine->plan->detail == FLOW_COUNTS)
		transitions_spread_counts(&cache->transitions, &cache->graph);
	graph_free(&cache->graph);
	transitions_free(&cache->transitions);
	cache_free_views(cache);
	cache->counted_steps = 0;
	return TAKE(engine->store);
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	block_store_unref(engine_retire(engine));
	for (size_t i = 0; i < MAX_LANES; i++) {
		narrator_free(&engine->walkers[i].narrator);
		VEC_FREE(&engine->walkers[i].uncounted);
	}
	free(engine);
}

bool engine_is_crowded(const struct engine *engine)
{
	const struct fast_cache *cache = &engine->cache;
	return engine->store && (block_store_bytes(engine->store) > CROWDED_STORE || graph_is_crowded(&cache->graph) ||
				 transitions_are_crowded(&cache->transitions) || cache->view_count > MAX_SALT / 2 ||
				 cache->counted_steps > UINT32_MAX / 2);
}

static bool make_caches(struct engine *engine)
{
	const struct plan *plan = engine->plan;
	if (engine->store)
		return true;
	engine->store = block_store_new();
	if (engine->store &&
	    (plan->options.engine == FLOW_ENGINE_LIBIPT ||
	     (graph_init(&engine->cache.graph, engine->store, plan->detail != FLOW_TOTALS, plan->wants_functions) &&
	      transitions_init(&engine->cache.transitions, engine->store, plan))))
		return true;
	block_store_unref(engine_retire(engine));
	return false;
}

static void start_lane(struct engine *engine, struct lane *lane, struct transcript *transcript)
{
	narrator_begin(&lane->walker->narrator, engine->plan, engine->store, transcript);
	walker_start(lane);
}

/* Sets by_libipt in the transcripts that it gave up on. */
static void decode_fast(struct engine *engine, struct transcript *const *transcripts, size_t count)
{
	struct lane *lanes = engine->lanes;
	size_t busy = 0, started = 0;
	while (busy || started < count) {
		while (busy < MAX_LANES && started < count)
			start_lane(engine, &lanes[busy++], transcripts[started++]);

		bool all_walking = true;
		for (size_t i = busy; i-- > 0;) {
			struct walker *walker = lanes[i].walker;
			if (walker->state == WALKING)
				walker_make_room(&lanes[i]);
			if (walker->state == WALKING)
				continue;
			walker->narrator.out->by_libipt = walker->state == GAVE_UP;
			lanes[i] = lanes[--busy];
			lanes[busy].walker = walker;
			all_walking = false;
		}
		if (!all_walking)
			continue;

		transitions_tidy(&engine->cache.transitions);
		if (engine->cache.has_vectors && busy >= VECTOR_LANES / 2)
			lanes_run_avx2(&engine->cache, lanes, busy);
		else
			lanes_run(&engine->cache, lanes, busy);
	}
	transitions_seal(&engine->cache.transitions);
}

static int decode_the_hard_way(struct engine *engine, struct transcript *transcript)
{
	int simplified = segment_simplify(&transcript->segment, engine->plan->setup);
	if (simplified < 0)
		return simplified;
	if (simplified && engine->plan->options.engine == FLOW_ENGINE_FAST)
		decode_fast(engine, &transcript, 1);

	if (transcript->by_libipt) {
		struct narrator *narrator = &engine->walkers[0].narrator;
		narrator_begin(narrator, engine->plan, engine->store, transcript);
		libipt_decode(narrator);
	}
	return 0;
}

int engine_decode(struct engine *engine, struct transcript *const *transcripts, size_t count)
{
	if (!make_caches(engine))
		return -ENOMEM;

	if (engine->plan->options.engine == FLOW_ENGINE_FAST)
		decode_fast(engine, transcripts, count);
	else
		for (size_t i = 0; i < count; i++)
			transcripts[i]->by_libipt = true;

	for (size_t i = 0; i < count; i++)
		if ((transcripts[i]->by_libipt && decode_the_hard_way(engine, transcripts[i]) < 0) ||
		    transcripts[i]->out_of_memory)
			return -ENOMEM;
	return 0;
}
