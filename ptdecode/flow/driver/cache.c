/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/cache.h"

#include <errno.h>
#include <string.h>

#include "ptdecode/flow/packet/splitter.h"

#define MAX_NOTED_BYTES (32 * MIB)

struct flow_cache *flow_cache_new(void)
{
	return calloc(1, sizeof(struct flow_cache));
}

static void drop_segments(struct flow_cache *cache)
{
	VEC_FOREACH(segment, &cache->segments)
		free(segment->copy);
	VEC_FREE(&cache->segments);
	cache->segment_bytes = 0;
}

void flow_cache_free(struct flow_cache *cache)
{
	if (!cache)
		return;
	pool_free(cache->pool);
	kept_free(&cache->kept);
	drop_segments(cache);
	free(cache);
}

int cache_index_segments(struct flow_cache *cache, const struct plan *plan)
{
	if (cache->has_all_segments)
		return 0;
	drop_segments(cache);
	struct splitter *splitter = splitter_new(plan->trace, plan->setup);
	if (!splitter)
		return -ENOMEM;

	int r = splitter_refresh(splitter, false) ?: 1;
	while (r > 0) {
		r = VEC_RESERVE(&cache->segments, 1)
			    ? splitter_next(splitter, &cache->segments.items[cache->segments.count])
			    : -ENOMEM;
		cache->segments.count += r > 0;
	}
	splitter_free(splitter);
	if (r < 0)
		drop_segments(cache);
	cache->has_all_segments = r == 0;
	return r;
}

void cache_note_segment(struct flow_cache *cache, const struct segment *segment)
{
	if (!segment) {
		cache->has_all_segments = cache->segments.count;
		return;
	}
	if (!segment->index)
		drop_segments(cache);

	size_t size = segment->copy ? segment->size + SEGMENT_TAIL_SIZE : 0;
	cache->segment_bytes += sizeof(*segment) + size;
	AUTO(freep) uint8_t *copy = size ? malloc(size) : NULL;
	if (segment->index != cache->segments.count || cache->segment_bytes > MAX_NOTED_BYTES || (size && !copy) ||
	    !VEC_PUSH(&cache->segments, *segment))
		drop_segments(cache);
	else if (size)
		VEC_LAST(&cache->segments)->bytes = VEC_LAST(&cache->segments)->copy =
			memcpy(TAKE(copy), segment->copy, size);
}

/* Time and whole calls are worked out for each segment, and leave nothing in an engine's caches. */
static bool serves(const struct plan *old, const struct plan *plan)
{
	const struct flow_options *a = &old->options, *b = &plan->options;
	return old->detail == plan->detail && old->wants_functions == plan->wants_functions &&
	       old->is_skippable == plan->is_skippable && old->wants_targets == plan->wants_targets &&
	       a->engine == b->engine && !a->verify && !b->verify && a->vectors == b->vectors && a->jobs == b->jobs &&
	       a->tid == b->tid && a->from_time == b->from_time && a->to_time == b->to_time;
}

struct worker_pool *cache_take_pool(struct flow_cache *cache, const struct plan *plan, unsigned jobs)
{
	if (cache->pool && (!serves(&cache->plan, plan) || cache->plan.counts_with_calls != plan->counts_with_calls))
		pool_free(TAKE(cache->pool));
	cache->plan = *plan;
	return cache->pool ? TAKE(cache->pool) : pool_new(&cache->plan, jobs);
}

struct kept_results *cache_start_keeping(struct flow_cache *cache, const struct plan *plan)
{
	kept_free(&cache->kept);
	cache->kept.plan = *plan;
	bool can_keep = plan->call_form == FLOW_CALLS_TIMED && !plan->options.verify && trace_is_complete(plan->trace);
	return can_keep ? &cache->kept : NULL;
}

const struct kept_results *cache_kept_for(const struct flow_cache *cache, const struct plan *plan)
{
	return cache->kept.results.count && serves(&cache->kept.plan, plan) ? &cache->kept : NULL;
}
