/* SPDX-License-Identifier: MIT */
/* The ways in which a stack changes. */
#include <string.h>

#include "ptdecode/calls/tracker.h"

enum {
	MAX_UNWINDER_DEPTH = 4 /* from the unwinder down to one of its steps */
};

const char *frame_name(const struct frame *frame)
{
	if (frame->function)
		return function_name(frame->function);
	return frame->origin == FRAME_UNKNOWN_CALLERS ? "[unknown callers]" : "[unknown code]";
}

frame_list frames_copy(const frame_list *frames)
{
	size_t size = frames->count * sizeof(*frames->items);
	struct frame *items = malloc(size);
	return items ? (frame_list){ memcpy(items, frames->items, size), frames->count, frames->count }
		     : (frame_list){ 0 };
}

enum function_role role_of(struct stacks *stacks, const struct function *function)
{
	if (!function)
		return ROLE_ORDINARY;
	uint8_t *role = TABLE_AT(&stacks->roles, function->index);
	if (!role) {
		stacks->failure = -ENOMEM;
		return ROLE_ORDINARY;
	}
	if (*role == ROLE_UNDECIDED)
		*role = function_role(function);
	return *role;
}

bool make_room_for_frame(struct stacks *stacks)
{
	/* Calls that never return, by some means that we do not know, must not use up the memory. */
	if (frames_of(stacks)->count >= MAX_FRAMES) {
		pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
		push_unknown_callers(stacks);
		stacks->current->first_callers_closed = true;
	}
	if (VEC_RESERVE(frames_of(stacks), 1))
		return true;
	stacks->failure = -ENOMEM;
	return false;
}

/* The unwinder's last phase visits each frame up to the one that it lands in, which tells recursive frames apart. */
static void count_unwind_step(struct tracked_thread *thread)
{
	const frame_list *frames = &thread->stack.frames;
	for (size_t i = frames->count; i > FIRST_FRAME && frames->count - i < MAX_UNWINDER_DEPTH; i--) {
		if (frames->items[i - 1].role != ROLE_UNWIND)
			continue;
		uint64_t phase = i < frames->count ? frames->items[i].start_instructions : thread->stack.instructions;
		if (TAKE_AND_SET(thread->unwind_phase, phase) != phase)
			thread->unwind_steps = 0;
		thread->unwind_steps++;
		return;
	}
}

enum function_role note_role(struct stacks *stacks, const struct function *function)
{
	enum function_role role = role_of(stacks, function);
	if (role == ROLE_SETJMP) {
		top_of(stacks)->called_setjmp = true;
		top_of(stacks)->is_indexed = false;
	} else if (role == ROLE_UNWIND_STEP) {
		count_unwind_step(stacks->current);
	} else if (role == ROLE_GO_SCHEDULE) {
		go_enter_scheduler(stacks);
	}
	return role;
}

void push_found(struct stacks *stacks, const struct function *function, uint64_t return_address)
{
	push_frame(stacks,
		   (struct frame){ .function = function, .return_address = return_address, .origin = FRAME_FOUND });
}

void push_unknown_callers(struct stacks *stacks)
{
	if (top_of(stacks)->origin != FRAME_UNKNOWN_CALLERS)
		push_frame(stacks, (struct frame){ .origin = FRAME_UNKNOWN_CALLERS });
}

void pop_frames_from(struct stacks *stacks, size_t index, enum frame_end end)
{
	while (frames_of(stacks)->count > MAX(index, (size_t)FIRST_FRAME))
		pop_frame(stacks, end);
}

void replace_top(struct stacks *stacks, const struct function *function, enum frame_origin origin)
{
	const struct frame *top = top_of(stacks);
	struct frame next = {
		.function = function,
		.return_address = top->return_address,
		.origin = origin,
		.in_handler = top->in_handler,
		.after_system_call = top->after_system_call,
		.replaced = top->function,
	};
	pop_frame(stacks, origin == FRAME_TAIL_CALLED ? FRAME_REPLACED : FRAME_RETURNED);
	push_frame(stacks, next);
}

void land_in_frame(struct stacks *stacks, size_t index, enum frame_end end, bool guessed)
{
	pop_frames_from(stacks, index + 1, end);
	struct frame again = *top_of(stacks);
	if (!guessed || again.guessed)
		return;

	again.origin = FRAME_FOUND;
	again.guessed = true;
	pop_frame(stacks, FRAME_LOST);
	push_frame(stacks, again);
}

void restart_in(struct stacks *stacks, const struct function *function)
{
	pop_frames_from(stacks, FIRST_FRAME, FRAME_LOST);
	stacks->current->first_callers_closed = true;
	stacks->current->go.follows_start = false;
	push_unknown_callers(stacks);
	push_found(stacks, function, 0);
}

void relocate_to(struct stacks *stacks, const struct function *function)
{
	frame_list *frames = frames_of(stacks);
	stacks->current->first_callers_closed = true;
	stacks->current->frames_undecided = 0;
	stacks->current->go.follows_start = false;

	size_t index = find_function(stacks, frames->count, function);
	if (index) {
		land_in_frame(stacks, index, FRAME_LOST, true);
	} else {
		/* At most one frame of unknown callers stays above the first, so that gaps do not grow the stack. */
		for (index = frames->count;
		     (index = find_frame(stacks, index, BY_UNKNOWN_CALLERS, true)) > FIRST_FRAME;)
			pop_frames_from(stacks, index + 1, FRAME_LOST);
		push_unknown_callers(stacks);
		push_found(stacks, function, 0);
	}
	stacks->current->stack.frames_in_doubt = frames->count - 1;
}
