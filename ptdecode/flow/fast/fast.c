/* SPDX-License-Identifier: MIT */
/* Owns the fast engine's caches, and keeps its lanes supplied with segments. */
#include "ptdecode/flow/fast/fast.h"

#include "ptdecode/flow/fast/lane.h"
#include "ptdecode/flow/pages.h"

enum {
	/* Segments are alike, so each starts as the kind that an earlier one needed. One in so many finds out. */
	PROBE_INTERVAL = 16,
	FEW_NODES = 50,
};

/* Has the long segments first, so that few lanes are still busy when the others have run out of work. */
struct segment_queue {
	struct segment_result *results[FAST_ENGINE_MAX_SEGMENTS];
	size_t count;
	size_t next;
};

struct fast_engine {
	const struct plan *plan;
	struct fast_cache cache;
	enum lane_kind usual_kind;
	size_t segments_started;
	struct segment_queue queue;

	struct simd_lane lanes[MAX_LANES];
	struct slow_state slow_states[MAX_LANES];
};

struct fast_engine *fast_engine_new(const struct plan *plan)
{
	struct fast_engine *engine = pages_alloc(sizeof(*engine));
	if (!engine)
		return NULL;
	engine->plan = plan;
	engine->cache.engine = engine;
	engine->cache.slow_states = engine->slow_states;
	engine->cache.vectors = plan->options.vectors;
	for (size_t i = 0; i < MAX_LANES; i++) {
		engine->slow_states[i].cache = &engine->cache;
		engine->lanes[i].slow = &engine->slow_states[i];
	}
	return engine;
}

void fast_engine_free(struct fast_engine *engine)
{
	if (!engine)
		return;
	for (size_t i = 0; i < MAX_LANES; i++) {
		builder_free(&engine->slow_states[i].builder);
		VEC_FREE(&engine->slow_states[i].uncounted);
	}
	pages_free(engine, sizeof(*engine));
}

bool fast_engine_open_caches(struct fast_engine *engine, struct block_store *store)
{
	const struct plan *plan = engine->plan;
	if (!graph_init(&engine->cache.graph, store, plan->detail != FLOW_TOTALS, plan->wants_functions))
		return false;
	if (plan->options.acts_as_if_large)
		engine->cache.graph.count = EARLY_NODES - FEW_NODES;
	return transitions_init(&engine->cache.transitions, store, plan);
}

void fast_engine_close_caches(struct fast_engine *engine)
{
	struct fast_cache *cache = &engine->cache;
	if (plan_wants_counts(engine->plan))
		transitions_spread_counts(&cache->transitions, &cache->graph);
	graph_free(&cache->graph);
	transitions_free(&cache->transitions);
	asids_free(cache);
	cache->counted_steps = 0;
}

bool fast_engine_is_nearly_full(const struct fast_engine *engine)
{
	const struct fast_cache *cache = &engine->cache;
	return graph_is_nearly_full(&cache->graph) || transitions_are_nearly_full(&cache->transitions) ||
	       cache->asid_count > MAX_ASID / 2 || cache->counted_steps > UINT32_MAX / 2;
}

static void fill_queue(struct segment_queue *queue, struct segment_result *const *results, size_t count)
{
	size_t bytes = 0;
	for (size_t i = 0; i < count; i++)
		bytes += results[i]->segment.size;
	size_t long_size = (bytes + bytes / 16) / MAX(count, 1), long_count = 0;
	for (size_t i = 0; i < count; i++)
		long_count += results[i]->segment.size >= long_size;

	size_t places[2] = { long_count, 0 };
	for (size_t i = 0; i < count; i++)
		queue->results[places[results[i]->segment.size >= long_size]++] = results[i];
	queue->count = count;
	queue->next = 0;
}

static void prefetch_bytes(const void *bytes, size_t size)
{
	for (size_t offset = 0; offset < size; offset += CACHE_LINE)
		__builtin_prefetch((const char *)bytes + offset);
}

/* NULL after the last. A batch outgrows the processor's cache, so this starts to load what the next ones begin with. */
static struct segment_result *queue_next(struct segment_queue *queue)
{
	if (queue->next + 2 < queue->count) {
		const struct segment_result *following = queue->results[queue->next + 1];
		prefetch_bytes(queue->results[queue->next + 2], sizeof(*following));
		prefetch_bytes(following->segment.bytes, MIN(following->segment.size, 8 * CACHE_LINE));
		__builtin_prefetch(following->runs.items);
	}
	return queue->next < queue->count ? queue->results[queue->next++] : NULL;
}

static void start_lane(struct fast_engine *engine, struct simd_lane *lane, struct segment_result *result,
		       enum lane_kind kind)
{
	lane->slow->status = LANE_RUNNING;
	builder_begin(&lane->slow->builder, engine->plan, engine->cache.graph.store, result);
	lane_start(lane, kind);
}

static void start_segment(struct fast_engine *engine, struct simd_lane *lane, struct segment_result *result)
{
	lane->slow->is_probe = engine->usual_kind == LANE_PLAIN || ++engine->segments_started % PROBE_INTERVAL == 0;
	start_lane(engine, lane, result, lane->slow->is_probe ? LANE_PLAIN : engine->usual_kind);
}

/* Readies a lane for its next burst. False when it is through with its segment. */
static bool prepare_lane(struct fast_engine *engine, struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	if (slow->status == LANE_STARTS_AGAIN)
		start_lane(engine, lane, slow->builder.out, slow->kind);
	if (slow->status == LANE_CHANGED_KIND)
		slow->status = LANE_RUNNING;
	if (slow->status == LANE_RUNNING)
		lane_make_room(lane);
	if (slow->status == LANE_RUNNING)
		return true;

	slow->builder.out->by_libipt = slow->status == LANE_GAVE_UP;
	if (slow->is_probe)
		engine->usual_kind = slow->kind;
	return false;
}

bool lane_start_next_segment(struct simd_lane *lane, enum lane_kind kind)
{
	struct slow_state *slow = lane->slow;
	struct fast_engine *engine = slow->cache->engine;
	struct segment_result *result = slow->status == LANE_DONE ? queue_next(&engine->queue) : NULL;
	if (!result)
		return false;
	prepare_lane(engine, lane);
	start_segment(engine, lane, result);
	return prepare_lane(engine, lane) && slow->kind == kind;
}

/* Moves the plain lanes to the front, and returns how many there are. */
static size_t sort_lanes(struct simd_lane *lanes, size_t count)
{
	size_t plain = 0;
	for (size_t i = 0; i < count; i++) {
		if (lanes[i].slow->kind != LANE_PLAIN)
			continue;
		if (i != plain)
			lanes[i] = TAKE_AND_SET(lanes[plain], lanes[i]);
		plain++;
	}
	return plain;
}

/* For lanes of one kind. False when the portable loop suits them better. */
static bool run_with_vectors(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	if (cache->vectors == FLOW_VECTORS_NONE || count < AVX2_LANES / 2)
		return false;
	if (cache->vectors == FLOW_VECTORS_AVX512 && count > AVX2_LANES)
		lanes_run_avx512(cache, lanes, count);
	else
		lanes_run_avx2(cache, lanes, count);
	return true;
}

static void run_burst(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	size_t plain = sort_lanes(lanes, count);
	transitions_grow(&cache->transitions);
	if (plain && !run_with_vectors(cache, lanes, plain))
		lanes_run(cache, lanes, plain);

	bool suits_vectors = !plan_is_ordered(cache->transitions.plan);
	for (size_t i = plain; i < count; i++)
		suits_vectors &= lanes[i].slow->kind == LANE_GENERAL;
	if (plain < count && !(suits_vectors && run_with_vectors(cache, lanes + plain, count - plain)))
		lanes_run_general(cache, lanes + plain, count - plain);
}

/* More lanes overlap more cache misses, but crowd the nearest cache. */
static size_t most_lanes(const struct fast_cache *cache)
{
	if (cache->vectors == FLOW_VECTORS_NONE)
		return FAST_ENGINE_LANES;
	return cache_is_large(cache) ? MAX_LANES : USUAL_LANES;
}

void fast_engine_decode(struct fast_engine *engine, struct segment_result *const *results, size_t count)
{
	struct simd_lane *lanes = engine->lanes;
	fill_queue(&engine->queue, results, count);
	size_t busy = 0;
	do {
		for (size_t i = 0; i < busy; i++)
			lane_prefetch_flush(&lanes[i]);
		/* The last busy lane takes the place of one that has stopped, so that the busy ones stay together. */
		for (size_t i = busy; i-- > 0;) {
			if (prepare_lane(engine, &lanes[i]))
				continue;
			busy--;
			lanes[i] = TAKE_AND_SET(lanes[busy], lanes[i]);
		}
		size_t most = most_lanes(&engine->cache);
		for (struct segment_result *result; busy < most && (result = queue_next(&engine->queue));) {
			start_segment(engine, &lanes[busy], result);
			busy += prepare_lane(engine, &lanes[busy]);
		}
		run_burst(&engine->cache, lanes, busy);
	} while (busy);
	transitions_seal(&engine->cache.transitions);
}
