/* SPDX-License-Identifier: MIT */
/* A function's slowest call beside a typical one. A call within another of the same function is part of the outer. */
#pragma once

#include "ptdecode/analysis/profile/breakdown.h"
#include "ptdecode/decoder/decoder.h"

struct timed_call {
	const struct trace_thread *thread; /* NULL when there is no such call */
	uint64_t number;                   /* from 1, in the order in which they began */
	uint64_t start_time;               /* of the part that the trace holds */
	uint64_t seen_ns;                  /* how long that part is */
	uint64_t ns;                       /* the same, or more where a slow: trigger timed the whole */
	bool start_is_lost;
	bool end_is_lost;
	bool has_gap;
	bool fired_trigger;
};

static inline bool timed_call_is_whole(const struct timed_call *call)
{
	return !call->start_is_lost && !call->end_is_lost && !call->has_gap;
}

/* All zeroes is an empty one. */
struct slowest {
	char *function;
	uint64_t call_count;
	struct timed_call calls[COMPARED_CALLS]; /* the typical one is the median of the other whole calls */
	struct breakdown breakdown;
};

/* Decodes the current trace twice, once as its main pass. Fails for a trace without time. */
int slowest_find(struct slowest *slowest, struct decoder *decoder, const char *function);

/* For the call that fired the current trace's slow: trigger, in two extra passes. With no such trigger, finds none. */
int slowest_find_trigger(struct slowest *slowest, struct decoder *decoder);

void slowest_free(struct slowest *slowest);
