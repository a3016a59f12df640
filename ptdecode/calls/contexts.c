/* SPDX-License-Identifier: MIT */
/*
 * Stacks that wait: a coroutine's until it is switched to again, a parent's until its child first runs. A trace holds
 * no stack pointer, so they are told apart by where they return to.
 */
#include "ptdecode/calls/tracker.h"

enum {
	MAX_SAVED_STACKS = 256,
	MAX_SAVED_FRAMES = 1024,
};

static struct saved_stack take_saved(saved_stack_list *list, size_t index)
{
	struct saved_stack saved = list->items[index];
	memmove(&list->items[index], &list->items[index + 1], (--list->count - index) * sizeof(saved));
	return saved;
}

static void save(struct stacks *stacks, saved_stack_list *list)
{
	const frame_list *frames = frames_of(stacks);
	if (frames->count <= FIRST_FRAME || frames->count > MAX_SAVED_FRAMES)
		return;
	if (list->count == MAX_SAVED_STACKS)
		free(take_saved(list, 0).frames.items);

	struct saved_stack saved = { .frames = frames_copy(frames), .ip = stacks->current->stack.ip };
	if (!saved.frames.items || !VEC_PUSH(list, saved)) {
		free(saved.frames.items);
		stacks->failure = -ENOMEM;
	}
}

/* Pushes all but the innermost `dropped` frames, and frees the saved stack. */
static void restore(struct stacks *stacks, struct saved_stack saved, size_t dropped)
{
	for (size_t i = FIRST_FRAME; i + dropped < saved.frames.count; i++) {
		struct frame frame = saved.frames.items[i];
		if (frame.origin != FRAME_UNKNOWN_CALLERS)
			frame.origin = FRAME_FOUND;
		push_frame(stacks, frame);
	}
	VEC_FREE(&saved.frames);
}

void saved_stacks_free(saved_stack_list *list)
{
	VEC_FOREACH(saved, list)
		VEC_FREE(&saved->frames);
	VEC_FREE(list);
}

void suspend_context(struct stacks *stacks)
{
	struct tracked_thread *thread = stacks->current;
	save(stacks, &thread->suspended);
	pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
	thread->first_callers_closed = true;
	thread->frames_undecided = 0;
	thread->go.follows_start = false;
}

static bool same_functions(const frame_list *a, const frame_list *b)
{
	if (a->count != b->count)
		return false;
	for (size_t i = FIRST_FRAME; i < a->count; i++)
		if (a->items[i].function != b->items[i].function)
			return false;
	return true;
}

enum context_match {
	MATCH_NONE,
	MATCH_ONE, /* or several that are alike */
	MATCH_SEVERAL,
};

/* Looks for suspended stacks in which the `nth` frame from the top, counting from 1, returns to `address`. */
static enum context_match find_suspended(const saved_stack_list *suspended, size_t nth, uint64_t address,
					 size_t *ret_index)
{
	enum context_match match = MATCH_NONE;
	for (size_t i = 0; i < suspended->count; i++) {
		const frame_list *frames = &suspended->items[i].frames;
		if (frames->count <= nth + FIRST_FRAME || frames->items[frames->count - nth].return_address != address)
			continue;
		if (match == MATCH_NONE)
			*ret_index = i;
		else if (!same_functions(frames, &suspended->items[*ret_index].frames))
			return MATCH_SEVERAL;
		match = MATCH_ONE;
	}
	return match;
}

static bool resume_suspended(struct stacks *stacks, const struct transfer *transfer, size_t nth)
{
	struct tracked_thread *thread = stacks->current;
	size_t index = 0;
	enum context_match match =
		transfer->to_function ? find_suspended(&thread->suspended, nth, transfer->to, &index) : MATCH_NONE;
	if (match == MATCH_NONE)
		return false;

	struct saved_stack saved =
		match == MATCH_ONE ? take_saved(&thread->suspended, index) : (struct saved_stack){ 0 };
	if (nth == 1)
		suspend_context(stacks);
	pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
	if (match == MATCH_ONE)
		restore(stacks, saved, nth);
	else
		restart_in(stacks, transfer->to_function->whole);
	thread->frames_undecided = match == MATCH_ONE ? 0 : nth;
	return true;
}

bool switch_to_suspended(struct stacks *stacks, const struct transfer *transfer)
{
	return resume_suspended(stacks, transfer, 1);
}

bool identify_context(struct stacks *stacks, const struct transfer *transfer)
{
	size_t returned = TAKE_AND_SET(stacks->current->frames_undecided, 0);
	return returned && resume_suspended(stacks, transfer, returned + 1);
}

void save_fork(struct stacks *stacks)
{
	save(stacks, &stacks->forks);
}

bool inherit_fork(struct stacks *stacks, uint64_t ip)
{
	for (size_t i = 0; i < stacks->forks.count; i++) {
		if (stacks->forks.items[i].ip != ip)
			continue;

		struct saved_stack saved = take_saved(&stacks->forks, i);
		bool ambiguous = false;
		VEC_FOREACH(other, &stacks->forks)
			ambiguous |= other->ip == ip && !same_functions(&other->frames, &saved.frames);
		VEC_FOREACH(frame, &saved.frames)
			frame->guessed |= ambiguous && frame->function && frame->role != ROLE_FORK;
		restore(stacks, saved, 0);
		return true;
	}
	return false;
}
