/* SPDX-License-Identifier: MIT */
/*
 * The results of one pass with whole calls, kept so that later passes need not decode again. Most calls are too short
 * to matter to those, so what is left of a result is small. Once the room is used up, no more are kept.
 */
#pragma once

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/core/result.h"
#include "ptdecode/flow/pages.h"

/* All zeroes is an empty one. */
struct kept_results {
	struct plan plan;                     /* of the pass that made them */
	VEC(struct segment_result *) results; /* by segment; each, and its lists, lie in the arena */
	struct arena arena;
};

/* Keeps a copy of a resolved result if it can, with the calls that pass `filter`. */
void kept_add(struct kept_results *kept, const struct segment_result *result, struct flow_call_filter filter);

/*
 * Fills a blank result, whose segment and filter are set, as a decode for `plan` would, and sets `was_kept`. It does
 * nothing when too little was kept. `plan` must select the same as that of the results. False when memory ran out.
 */
bool kept_restore(const struct kept_results *kept, const struct plan *plan, struct segment_result *result);

/* Drops the results that would keep this store alive. */
void kept_drop_store(struct kept_results *kept, const struct block_store *store);

void kept_free(struct kept_results *kept);
