/* SPDX-License-Identifier: MIT */
/*
 * The fast engine, as the rest of ptdecode sees it: no other header of this folder is for use outside.
 *
 * It decodes what makes up nearly all real traces exactly as libipt would, from caches of the code and of what each
 * piece of trace does there, and gives up on any segment that holds something else. One engine is for one thread.
 */
#pragma once

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/core/result.h"

enum {
	FAST_ENGINE_LANES = 32,          /* it decodes segments side by side, and is slow when given fewer than this */
	FAST_ENGINE_MAX_SEGMENTS = 1024, /* in one call */
};

struct fast_engine;

/* `plan` must outlive it. NULL when memory ran out. */
struct fast_engine *fast_engine_new(const struct plan *plan);

/* Its caches must be closed. */
void fast_engine_free(struct fast_engine *engine);

/* Starts empty caches, whose blocks go to `store`. False when memory ran out; they still have to be closed. */
bool fast_engine_open_caches(struct fast_engine *engine, struct block_store *store);

/* Frees the caches, if any, after making the counts of the store's blocks final. Results stay valid. */
void fast_engine_close_caches(struct fast_engine *engine);

/* Whether to close the caches before the next decode. With full ones it would give up on segments. */
bool fast_engine_is_nearly_full(const struct fast_engine *engine);

/* Fills each result from its segment, with open caches. Where it gives up it sets `by_libipt`, and the rest is void. */
void fast_engine_decode(struct fast_engine *engine, struct segment_result *const *results, size_t count);

/*
 * Writes what one of a result's ranges stands for to the items of `transfers` or `blocks`, as the sink's detail asks.
 * Both lists serve only as memory, and their counts stay 0. Returns how many items it wrote, or -ENOMEM. Any thread
 * may call it.
 */
int fast_expand(const struct segment_result *result, const struct step_range *range, const struct flow_sink *sink,
		transfer_list *transfers, block_list *blocks);

/* Adds all of a range's transfers to the list. False when memory ran out. */
bool fast_expand_onto(transfer_list *transfers, const struct segment_result *result, const struct step_range *range);

/* Whether a result needs fast_resolve() before it is shown to a sink that has this plan. */
bool fast_needs_resolving(const struct segment_result *result, const struct plan *plan);

/* The memory that fast_resolve() works in. One is for one thread, and serves for the results of any. */
struct fast_resolver;

/* NULL when memory ran out. */
struct fast_resolver *fast_resolver_new(void);
void fast_resolver_free(struct fast_resolver *resolver);
DEFINE_CLEANUP(struct fast_resolver *, fast_resolver_free)

/*
 * Writes a result's flow to `out` with no steps and no marks, but as transfers, events and the whole calls that the
 * plan asks for. False when memory ran out, and then the resolver is only fit to be freed.
 */
bool fast_resolve(struct fast_resolver *resolver, const struct segment_result *result, const struct plan *plan,
		  struct segment_result *out);

/* The same with no whole calls. */
bool fast_resolve_times(const struct segment_result *result, const struct plan *plan, struct segment_result *out);
