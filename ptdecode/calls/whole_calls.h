/* SPDX-License-Identifier: MIT */
/* The quick way to see calls: those that begin and end with nothing unusual between never go on a stack. */
#pragma once

#include "ptdecode/calls/stack.h"

/*
 * Gets calls in place of the `enter` and `leave` of an observer. They are whole, of ordinary functions, and were made
 * from the innermost frame. The stack is as it was at calls->start_instructions, but at the time of the first call.
 */
struct whole_call_observer {
	enum flow_call_form form;
	const struct flow_call_filter *filter; /* these two are as in flow_sink */
	const struct flow_call_filter *keep_filter;
	void *context;
	/* The innermost frame's own instructions grow only by calls->own_instructions. */
	int (*calls)(void *context, struct call_stack *stack, const struct flow_calls *calls);
	/* May be NULL. For FLOW_EVENT_TALLIES. */
	int (*tallies)(void *context, const struct call_stack *stack, const struct flow_calls *calls);
	/* May be NULL. Stands for the FLOW_EVENT_TIMEs among whole calls, and comes after them. */
	void (*time_moved)(void *context, const struct call_stack *stack);
	/* May be NULL. As in flow_sink: a moment to change the filters. */
	void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
};

/* Call it before stacks_sink(). The stacks' other observer then misses most FLOW_EVENT_TIMEs. */
void stacks_observe_whole_calls(struct stacks *stacks, struct whole_call_observer observer);

/* call_weight() at the call's end. */
static inline uint64_t whole_call_weight(const struct flow_call *call, bool weighs_instructions)
{
	return call->end_time - call->start_time +
	       (weighs_instructions ? call->end_instructions - call->start_instructions : 0);
}

/*
 * Shows `observer` the calls of at least `min_weight`, as frames without return addresses or own instructions.
 * Returns 0 or a negative errno.
 */
int whole_calls_show(const struct flow_calls *calls, struct call_stack *stack, const struct call_observer *observer,
		     uint64_t min_weight, bool weighs_instructions);

/* Gets calls that were made from the innermost frame, with their callees, in the order of flow_calls.items. */
typedef int short_calls_callback(void *context, const struct call_stack *stack, const struct flow_calls *calls);

/*
 * For calls that are all listed: shows `observer` those that last `min_ns` with their tail calls. The others go, in
 * their turn, to `take_short`, which gets the observer's context.
 */
int whole_calls_show_long(const struct flow_calls *calls, struct call_stack *stack,
			  const struct call_observer *observer, uint64_t min_ns, short_calls_callback *take_short);
