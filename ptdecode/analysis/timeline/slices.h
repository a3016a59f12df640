/* SPDX-License-Identifier: MIT */
/*
 * Lays calls out on an axis, as slices. The same pass times every call, those that the plan drops included, and finds
 * the slices that hold given instructions.
 */
#pragma once

#include "ptdecode/analysis/timeline/axis.h"
#include "ptdecode/analysis/timeline/timeline.h"

enum slice_flag {
	SLICE_GUESSED = 1 << 0,
	SLICE_START_UNSEEN = 1 << 1, /* it was already running */
	SLICE_END_UNSEEN = 1 << 2,
};

struct slice {
	uint32_t thread_index;
	uint32_t level;
	uint32_t function_number; /* see function_times.number */
	uint32_t flags;
	uint64_t start; /* on the axis */
	uint64_t length;
	uint64_t instructions; /* its thread's, callees included */
	uint64_t ns;
};

struct open_calls {
	uint32_t thread_index;
	uint32_t count;
};

/* A call is timed as its slice is drawn: a tail call ends it, and one that is seen in part counts with that part. */
struct function_times {
	const struct function *function; /* NULL for unknown code and unknown callers */
	const char *name;                /* NULL when it has no frames */
	uint32_t number;                 /* from 1, in the order of their first slices; 0 when all were dropped */
	uint64_t frames;
	uint64_t own_ns;
	uint64_t total_ns; /* a recursive call counts once */
	uint64_t longest_ns;
	uint64_t counted_until; /* where its last whole call ended, among the instructions of all whole calls */
	VEC(struct open_calls) open;
};

/* An instruction to find. The calls around it are kept, however short they are. */
struct slice_place {
	uint32_t thread_index;
	uint64_t at_instruction; /* how many the thread had executed before; past its end stands for its end */
	void *note;              /* the caller's */

	bool has_position; /* false outside the selected time */
	uint64_t position;
	uint64_t slice_number;    /* of the innermost one around it, counted from 1 as they are shown; 0 for none */
	struct image *call_image; /* with `call_address`, in the instruction that made that call; NULL when unknown */
	uint64_t call_address;
};

struct slices {
	/* Set these, and zero the rest. A thread's slices are shown as they end, so callees come before callers. */
	const struct axis *axis;
	void *context;
	void (*show)(void *context, const struct slice *slice);
	void (*event)(void *context, const struct call_stack *stack, const struct flow_event *event, uint64_t position);
	VEC(struct slice_place) places; /* gets sorted */
	/* Where the program failed, or NULL and 0. However short, the calls just before are kept, in 1/16 of the size.
	 */
	const struct trace_thread *failed_thread;
	uint64_t failed_at_instruction;

	VEC(struct function_times) functions; /* by slices_function_index() */
	uint32_t numbered_functions;
	uint64_t shown;
};

static inline size_t slices_index_of(uint32_t function_index)
{
	return (size_t)function_index + 2;
}

static inline size_t slices_function_index(const struct function *function, bool is_unknown_callers)
{
	return function ? slices_index_of(function->index) : is_unknown_callers;
}

/* An extra pass over the current trace, after timeline_make_plan(). */
int slices_decode(struct slices *slices, const struct timeline_plan *plan, struct decoder *decoder);
void slices_free(struct slices *slices);
