/* SPDX-License-Identifier: MIT */
/*
 * Shows an observer only some of the calls, and every event. The instructions of a call that is too deep or too short
 * count as its caller's own. A call is announced once it is known to qualify, which may be only as it ends.
 */
#pragma once

#include "ptdecode/calls/tail_callers.h"
#include "ptdecode/calls/whole_calls.h"

/* All zeroes selects everything. */
struct call_selection {
	const char *function; /* only calls of this, and what they call */
	uint32_t depth;       /* only this many levels */
	uint64_t min_ns;      /* with the call's tail calls */
	uint64_t from_time;
	uint64_t min_weight; /* see call_weight() */
	bool weighs_instructions;
};

/* Whether the selection has to see each call on a stack, and so cannot take whole calls. */
static inline bool selection_needs_every_frame(const struct call_selection *selection)
{
	return selection->function || selection->depth || selection->min_ns || selection->from_time;
}

struct selector {
	struct call_selection selection;
	struct call_observer observer;
	VEC(uint8_t) matches;        /* by function index */
	VEC(bool) in_window;         /* by thread index */
	struct tail_callers waiting; /* under `min_ns`: their `leave` is put off until their duration is known */
	bool follows_tail_call;
	bool function_ran;
};

/* How long a call has been so far: in ns, plus its instructions where times are too coarse to rank calls by. */
static inline uint64_t call_weight(const struct call_stack *stack, const struct frame *frame, bool weighs_instructions)
{
	return stack->time - frame->start_time +
	       (weighs_instructions ? stack->instructions - frame->start_instructions : 0);
}

/* Set `selection` and `observer` and zero the rest first. Returns the observer to give to stacks_new(). */
struct call_observer selector_observer(struct selector *selector);

/*
 * What to give to stacks_observe_whole_calls(), which is all zeroes when the selection has to see every call. Where
 * `wanted` is for FLOW_CALLS_TIMED and has no callbacks, the selector shows those calls to its observer.
 */
struct whole_call_observer selector_whole_call_observer(struct selector *selector, struct whole_call_observer wanted);

void selector_free(struct selector *selector);

/* Whether this is selection.function: 1 or 0, or a negative errno. It needs no observer. */
int selector_is_chosen(struct selector *selector, const struct function *function);

/* Whether `name` is the function's name or symbol, with or without its parameters or a suffix such as ".part.0". */
bool function_has_name(const struct function *function, const char *name);
