/* SPDX-License-Identifier: MIT */
/* Shows transcripts to the sink, interleaving the runs of all streams in time order. */
#pragma once

#include "ptdecode/flow/heap.h"
#include "ptdecode/flow/replay.h"

/* Start one with the sink and all else zero. */
struct delivery {
	const struct flow_sink *sink;
	struct flow_summary summary;

	time_heap waiting; /* transcripts, by the time of their next run */
	VEC(struct stream_progress) streams;
	VEC(uint64_t) thread_times;
	struct unfolded unfolded;
	struct transcript *spares;
};

/* A blank transcript, recycled if there is one. NULL when memory ran out. */
struct transcript *delivery_blank(struct delivery *delivery);

/*
 * Takes a transcript over, even on failure; they must come in their segments' order. Like delivery_flush(), it returns
 * 0, FLOW_STOP or a negative errno.
 */
int delivery_add(struct delivery *delivery, struct transcript *transcript);

/* Delivers all that is waiting. */
int delivery_flush(struct delivery *delivery);

void delivery_free(struct delivery *delivery);
