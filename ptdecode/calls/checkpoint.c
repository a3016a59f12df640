/* SPDX-License-Identifier: MIT */
/* Copies of one thread's stack, from which its flow can be followed on. */
#include "ptdecode/calls/tracker.h"

static bool copy_saved_stacks(saved_stack_list *to, const saved_stack_list *from)
{
	if (!VEC_RESERVE(to, from->count))
		return false;
	VEC_FOREACH(saved, from) {
		to->items[to->count] = *saved;
		to->items[to->count].frames = frames_copy(&saved->frames);
		if (!to->items[to->count++].frames.items)
			return false;
	}
	return true;
}

static bool copy_thread(struct tracked_thread *to, const struct tracked_thread *from)
{
	*to = *from;
	to->stack.frames = frames_copy(&from->stack.frames);
	to->suspended = (saved_stack_list){ 0 };
	/* Callers are learnt from a whole pass, never from a copy. */
	to->first_callers = (typeof(to->first_callers)){ 0 };
	to->first_callers_closed = true;
	to->index = NULL;
	to->go.seen = (go_place_list){ 0 };
	if (!to->stack.frames.items || !VEC_RESERVE(&to->go.seen, from->go.seen.count))
		return false;

	VEC_FOREACH(frame, &to->stack.frames)
		frame->is_indexed = false;
	VEC_FOREACH(place, &from->go.seen)
		to->go.seen.items[to->go.seen.count++] = *place;
	return copy_saved_stacks(&to->suspended, &from->suspended);
}

struct stacks *stacks_checkpoint(const struct stacks *stacks, const struct trace_thread *thread)
{
	AUTO(stacks_freep) struct stacks *copy = stacks_new(stacks->trace, NULL);
	if (!copy)
		return NULL;
	copy->earlier = stacks->earlier;
	copy->go_history = stacks->go_history;
	copy->saw_launch = stacks->saw_launch;

	const struct tracked_thread *state =
		thread->index < stacks->threads.count ? stacks->threads.items[thread->index] : NULL;
	if ((!state || !state->begun) && !copy_saved_stacks(&copy->forks, &stacks->forks))
		return NULL;
	if (!state)
		return TAKE(copy);
	struct tracked_thread **slot = TABLE_AT(&copy->threads, thread->index);
	if (!slot || !(copy->current = *slot = calloc(1, sizeof(**slot))) || !copy_thread(*slot, state))
		return NULL;
	return TAKE(copy);
}
