/* SPDX-License-Identifier: MIT */
/* Keeps a timeline within a size that a viewer can load, by leaving out the shortest calls. */
#pragma once

#include "ptdecode/decoder/selection.h"

enum {
	TIMELINE_MAX_NAME = 2048 /* in bytes; a longer name is cut */
};

/* The most bytes that a format writes for each thing. A function's name is written only once. */
struct timeline_costs {
	uint64_t default_budget; /* when the user gives none */
	uint32_t call_bytes;
	uint32_t name_bytes; /* beyond twice the name's length */
	uint32_t thread_bytes;
	uint32_t instant_bytes;
	uint32_t field_bytes; /* for each field of an instant */
	bool times_all_calls; /* as slices_decode() does, those that are dropped included */
};

/* The calls that get one label. */
struct label_use {
	uint64_t calls;
	uint64_t max_weight;
	const struct function *function;
	size_t length; /* 0 for a label that is not used */
};

/* What fits. A call's weight is its duration: see call_weight(). */
struct timeline_plan {
	uint64_t budget;    /* in bytes */
	uint64_t gap_bytes; /* the part of it that is set aside for marking gaps */

	bool times_all_calls;     /* as in timeline_costs */
	bool weighs_instructions; /* the trace's times are too coarse to rank calls by */
	uint64_t min_weight;      /* lighter calls are dropped */
	uint64_t calls;           /* dropped ones included */
	uint64_t dropped_calls;
	VEC(struct label_use) labels; /* by timeline_label_index() */

	uint64_t kept_instants; /* the first ones */
	uint64_t dropped_instants;
	uint64_t instants_left; /* counted down by timeline_takes_instant() */
};

/*
 * Makes the main pass over the current trace, to see what fits in `max_bytes`; 0 stands for the format's default. Call
 * timeline_plan_free() whatever this returns. `counts` is as in call_pass_options.
 */
int timeline_make_plan(struct timeline_plan *ret, struct decoder *decoder, const struct timeline_costs *costs,
		       uint64_t max_bytes, struct count_observer counts);

void timeline_plan_free(struct timeline_plan *plan);

/* One that passes the whole calls that a pass after the first needs. */
struct flow_call_filter timeline_filter(const struct timeline_plan *plan, uint64_t min_weight);

/* An extra pass that shows the observer the calls that the plan keeps, and every event. */
int timeline_decode(const struct timeline_plan *plan, struct decoder *decoder, struct call_observer observer);

/* Call this once for each event of timeline_decode(). True for an instant that the plan has room for. */
bool timeline_takes_instant(struct timeline_plan *plan, const struct decoder *decoder, const struct call_stack *stack,
			    const struct flow_event *event);

static inline size_t timeline_function_label_index(uint32_t function_index)
{
	return 2 * ((size_t)function_index + 1);
}

/* Equal for frames that get the same label: 0 and 1 for those with no function, then two for each function. */
static inline size_t timeline_label_index(const struct frame *frame)
{
	return frame->function ? timeline_function_label_index(frame->function->index) + frame->guessed
			       : frame->origin == FRAME_UNKNOWN_CALLERS;
}
