/* SPDX-License-Identifier: MIT */
/* The inside of struct flow_cache. */
#pragma once

#include "ptdecode/flow/driver/kept.h"
#include "ptdecode/flow/driver/pool.h"

struct flow_cache {
	VEC(struct segment) segments; /* by index; they own their copies */
	bool has_all_segments;
	size_t segment_bytes; /* what cache_note_segment() has taken for them */

	struct plan plan;         /* what `pool` last worked on */
	struct worker_pool *pool; /* idle, or NULL */

	struct kept_results kept;
};

/* Cuts the trace into segments, unless that has been done. 0 or -ENOMEM. */
int cache_index_segments(struct flow_cache *cache, const struct plan *plan);

/*
 * For each segment that a splitter hands out of a complete trace, and then for NULL. Unless they take too much memory,
 * the cache then has them all.
 */
void cache_note_segment(struct flow_cache *cache, const struct segment *segment);

/* A pool for `plan`, with warm engines if the last one served the same. NULL when memory ran out. */
struct worker_pool *cache_take_pool(struct flow_cache *cache, const struct plan *plan, unsigned jobs);

/* Drops the kept results, and returns where a pass with `plan` keeps its own. NULL when it cannot keep any. */
struct kept_results *cache_start_keeping(struct flow_cache *cache, const struct plan *plan);

/* The kept results, if they may serve `plan`; else NULL. */
const struct kept_results *cache_kept_for(const struct flow_cache *cache, const struct plan *plan);
