/* SPDX-License-Identifier: MIT */
/* Shows results to the sink, interleaving the runs of all streams in time order. */
#pragma once

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/driver/kept.h"
#include "ptdecode/flow/driver/replay.h"
#include "ptdecode/flow/heap.h"

/* To start one, set the first three, and zero the rest. */
struct delivery {
	const struct flow_sink *sink;
	const struct plan *plan;
	struct kept_results *kept; /* gets a copy of each result; may be NULL */
	struct flow_summary summary;

	time_heap waiting; /* results, by the time of their next run */
	VEC(struct stream_progress) streams;
	VEC(uint64_t) thread_times;
	struct replay_buffer buffer;
	struct segment_result *spares;
	struct fast_resolver *resolver;
	struct segment_result *scratch; /* for fast_resolve() */
};

/* A blank result, recycled if there is one. NULL when memory ran out. */
struct segment_result *delivery_blank(struct delivery *delivery);

/*
 * Takes ownership of a result, even on failure. Results must come in their segments' order. Like delivery_flush(), it
 * returns 0, FLOW_STOP or a negative errno.
 */
int delivery_add(struct delivery *delivery, struct segment_result *result);

/* Delivers all that is waiting. */
int delivery_flush(struct delivery *delivery);

void delivery_free(struct delivery *delivery);
