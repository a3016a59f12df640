/* SPDX-License-Identifier: MIT */
/*
 * A function that makes a tail call leaves the stack, but its call lasts until the callee returns. An observer keeps
 * such calls here until then, so that every format gives a call the same duration.
 */
#pragma once

#include "ptdecode/calls/stack.h"

enum {
	MAX_TAIL_CALLERS = 16 /* in one chain; an interpreter's chain never ends */
};

struct tail_caller {
	struct frame frame; /* as it left the stack */
	size_t index;       /* where it stood */
	uint64_t jump_time;
	uint64_t jump_instructions;
};

typedef VEC(struct tail_caller) tail_caller_list;

/* All zeroes is an empty one. */
struct tail_callers {
	VEC(tail_caller_list) threads; /* by thread index; outermost first */
};

/* The calls that wait for one frame, oldest first. Good until the next change. */
struct tail_chain {
	struct tail_caller *items;
	size_t count;
};

/* For a call that ends now: whether its start was seen, and there has been no gap since. */
static inline bool call_is_whole(const struct call_stack *stack, const struct frame *frame)
{
	return frame->function && frame->origin != FRAME_FOUND && stack->last_gap <= frame->start_instructions;
}

/* Whether this is the loader's resolver of a lazy PLT stub. It jumps to the function, whose time is not its own. */
bool frame_binds_symbol(const struct frame *frame);

/* The same for a function that was jumped to. Any thread may call it. */
bool function_binds_symbol(const struct function *function);

/*
 * For the innermost frame, as it leaves with FRAME_REPLACED. Returns 1 when it now waits, 0 when its call counts as
 * over, or -ENOMEM.
 */
int tail_callers_add(struct tail_callers *callers, const struct call_stack *stack);

/* Those that wait for the frame at `index`. */
struct tail_chain tail_callers_of(const struct tail_callers *callers, const struct call_stack *stack, size_t index);

/* Removes and returns those that wait for the innermost frame, as it leaves in any other way. */
static inline struct tail_chain tail_callers_take(struct tail_callers *callers, const struct call_stack *stack)
{
	tail_caller_list *list =
		stack->thread->index < callers->threads.count ? &callers->threads.items[stack->thread->index] : NULL;
	size_t count = 0;
	for (; list && list->count && VEC_LAST(list)->index >= stack->frames.count - 1; list->count--)
		count++;
	return (struct tail_chain){ count ? list->items + list->count : NULL, count };
}

void tail_callers_free(struct tail_callers *callers);
