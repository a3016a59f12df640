/* SPDX-License-Identifier: MIT */
/* What each kind of branch does to a stack. */
#include "ptdecode/calls/tracker.h"

enum {
	MAX_LONGJMP_DEPTH = 3 /* from longjmp down to the internal function that jumps */
};

static const struct function *whole_of(const struct transfer *transfer)
{
	return transfer->to_function ? transfer->to_function->whole : NULL;
}

/* Without symbols there is no telling where functions start, so any address may be an entry. */
static bool may_be_entry(const struct transfer *transfer)
{
	const struct function *function = transfer->to_function;
	return !function || function->kind == FUNCTION_UNKNOWN || (transfer->to_entry && function->whole == function);
}

static void push_call(struct stacks *stacks, const struct function *function, uint64_t return_address)
{
	push_frame(stacks, (struct frame){ .function = function, .return_address = return_address });
}

/* A stub only ever jumps. With retpolines it does so by a call and a return. */
static bool is_in_stub(const struct stacks *stacks)
{
	const struct function *function = top_of(stacks)->function;
	return function && function->kind == FUNCTION_PLT_STUB;
}

static void take_call(struct stacks *stacks, const struct transfer *transfer)
{
	struct frame *top = top_of(stacks);
	if (transfer->to == transfer->end && !transfer->to_entry)
		return; /* a call to the next instruction, which only reads its own address */

	if (is_in_stub(stacks)) {
		if (whole_of(transfer) != top->function)
			replace_top(stacks, whole_of(transfer), FRAME_TAIL_CALLED);
	} else if (may_be_entry(transfer) || whole_of(transfer) != top->function) {
		push_call(stacks, whole_of(transfer), transfer->end);
	} else if (top->inner_calls < UINT8_MAX && top->inner_calls++ == 0) {
		top->inner_return_address = transfer->end;
	}
}

static bool is_in_longjmp(const frame_list *frames)
{
	for (size_t i = frames->count - 1; i >= FIRST_FRAME && frames->count - i <= MAX_LONGJMP_DEPTH; i--)
		if (frames->items[i].role == ROLE_LONGJMP)
			return true;
	return false;
}

/* Pops to an outer frame of `function`, as longjmp and exceptions do. False when there is none. */
static bool unwind_to(struct stacks *stacks, const struct function *function)
{
	const frame_list *frames = frames_of(stacks);
	size_t top = frames->count - 1;
	bool is_exception = frames->items[top].role == ROLE_UNWIND;

	size_t steps = TAKE_AND_SET(stacks->current->unwind_steps, 0);
	if (is_exception && steps && steps < top && frames->items[top - steps].function == function) {
		land_in_frame(stacks, top - steps, FRAME_RETURNED, false);
		return true;
	}

	enum frame_key kind = BY_SETJMP_CALLER;
	size_t index = is_exception ? 0 : find_frame(stacks, top, kind, (uintptr_t)function);
	if (!index)
		index = find_frame(stacks, top, kind = BY_FUNCTION, (uintptr_t)function);
	if (index)
		land_in_frame(stacks, index, FRAME_RETURNED, find_frame(stacks, index, kind, (uintptr_t)function));
	return index;
}

static void switch_context(struct stacks *stacks, const struct transfer *transfer)
{
	if (switch_to_suspended(stacks, transfer))
		return;
	if (transfer->to == top_of(stacks)->return_address) {
		pop_frame(stacks, FRAME_RETURNED);
	} else if (transfer->to_entry) {
		suspend_context(stacks);
		push_call(stacks, whole_of(transfer), 0);
	} else if (!unwind_to(stacks, whole_of(transfer))) {
		suspend_context(stacks);
		restart_in(stacks, whole_of(transfer));
	}
}

/* A goroutine goes on at once when its stack has grown, and in an outer frame when it has recovered from a panic. */
static void take_gogo(struct stacks *stacks, const struct transfer *transfer)
{
	if (go_switch(stacks, transfer))
		return;
	size_t index = find_return_address(stacks, transfer->to);
	if (index && frames_of(stacks)->items[index].role == ROLE_GO_LEAVE)
		pop_frames_from(stacks, index, FRAME_RETURNED);
	else if (!unwind_to(stacks, whole_of(transfer)))
		restart_in(stacks, whole_of(transfer));
}

/* False when the jump is an ordinary one, which leaves the frames beneath the top as they are. */
static bool take_nonlocal_jump(struct stacks *stacks, const struct transfer *transfer)
{
	const struct frame *top = top_of(stacks);
	const struct function *function = whole_of(transfer);
	if (top->role == ROLE_SWITCH) {
		switch_context(stacks, transfer);
		return true;
	}
	if (top->role == ROLE_GO_RESUME) {
		take_gogo(stacks, transfer);
		return true;
	}
	if ((transfer->to_entry && may_be_entry(transfer)) || is_in_stub(stacks))
		return false;

	if (top->role == ROLE_UNWIND || is_in_longjmp(frames_of(stacks))) {
		if (!unwind_to(stacks, function))
			restart_in(stacks, function);
		return true;
	}
	if (transfer->to && transfer->to == top->return_address) {
		pop_frame(stacks, FRAME_RETURNED);
		return true;
	}
	/* A cold part that has no name to say whose it is jumps back into the function that it replaced. */
	if (may_be_entry(transfer) || function == top->replaced)
		return false;
	return switch_to_suspended(stacks, transfer) || unwind_to(stacks, function);
}

static void take_jump(struct stacks *stacks, const struct transfer *transfer, bool is_indirect)
{
	if (whole_of(transfer) != top_of(stacks)->function && !(is_indirect && take_nonlocal_jump(stacks, transfer)))
		replace_top(stacks, whole_of(transfer), FRAME_TAIL_CALLED);
}

/* A retpoline calls into itself, overwrites the return address and returns: an indirect jump, or with two, a call. */
static void take_inner_return(struct stacks *stacks, const struct transfer *transfer)
{
	struct frame *top = top_of(stacks);
	if (--top->inner_calls && (transfer->to_entry || whole_of(transfer) != top->function)) {
		top->inner_calls = 0;
		push_call(stacks, whole_of(transfer), top->inner_return_address);
	} else {
		take_jump(stacks, transfer, true);
	}
}

/* A return thunk calls into itself too, but only drops that address, and returns for the function that it serves. */
static bool is_thunk_for_return(struct stacks *stacks, const struct transfer *transfer)
{
	const struct frame *top = top_of(stacks);
	const struct function *function = whole_of(transfer);
	if (top->inner_calls != 1 || is_in_longjmp(frames_of(stacks)) || top->role == ROLE_UNWIND)
		return false;
	return role_of(stacks, function) == ROLE_SIGRETURN ||
	       (!may_be_entry(transfer) && function != top->function && function != top->replaced);
}

/* The function that returns was already running when first seen, so only this return shows its caller. */
static void learn_caller(struct stacks *stacks, const struct transfer *transfer)
{
	struct tracked_thread *thread = stacks->current;
	const frame_list *frames = frames_of(stacks);
	const struct function *function = whole_of(transfer);

	pop_frame(stacks, FRAME_RETURNED);
	if (identify_context(stacks, transfer) || (function && top_of(stacks)->function == function))
		return;

	bool is_outermost = frames->count <= FIRST_FRAME + 1;
	size_t index =
		top_of(stacks)->origin == FRAME_UNKNOWN_CALLERS ? find_function(stacks, frames->count, function) : 0;
	if (index) {
		land_in_frame(stacks, index, FRAME_LOST, true);
		return;
	}

	if (thread->go.follows_start && is_outermost)
		go_note_return(stacks, function, transfer->to);
	thread->first_callers_closed |= !is_outermost || thread->first_callers.count == MAX_FRAMES / 2;
	if (!thread->first_callers_closed &&
	    !VEC_PUSH(&thread->first_callers, (struct caller){ function, transfer->to }))
		stacks->failure = -ENOMEM;
	thread->stack.callers_found++;
	push_found(stacks, function, 0);
}

/* A smashed stack: keep the function that is to blame. */
static void return_to_bad_address(struct stacks *stacks, const struct transfer *transfer)
{
	push_found(stacks, NULL, transfer->end);
}

void resolve_return(struct stacks *stacks, const struct flow_event *event)
{
	struct transfer transfer = TAKE_AND_SET(stacks->current->unresolved_return, (struct transfer){ 0 });
	if (event->type == FLOW_EVENT_INTERRUPTED && event->ip == transfer.to)
		return_to_bad_address(stacks, &transfer);
	else if (transfer.to)
		learn_caller(stacks, &transfer);
	else
		pop_frame(stacks, FRAME_RETURNED);
}

static void take_return(struct stacks *stacks, const struct transfer *transfer)
{
	const struct frame *top = top_of(stacks);
	size_t index;

	if (top->role == ROLE_SWITCH && transfer->to) {
		switch_context(stacks, transfer);
		return;
	}

	if (!transfer->to || (!transfer->to_function && !top->return_address)) {
		stacks->current->unresolved_return = *transfer;
	} else if (transfer->to == top->return_address) {
		pop_frame(stacks, FRAME_RETURNED);
	} else if (is_in_stub(stacks)) {
		take_jump(stacks, transfer, true);
	} else if (top->inner_calls && !is_thunk_for_return(stacks, transfer)) {
		take_inner_return(stacks, transfer);
	} else if (kernel_take_return(stacks, transfer)) {
		return;
	} else if (top->in_handler) {
		replace_top(stacks, whole_of(transfer), FRAME_FOUND); /* the trampoline that calls sigreturn */
	} else if (!transfer->to_function) {
		return_to_bad_address(stacks, transfer);
	} else if ((index = find_return_address(stacks, transfer->to))) {
		pop_frames_from(stacks, index, FRAME_RETURNED);
	} else if (!top->return_address) {
		learn_caller(stacks, transfer);
	} else if (transfer->to_entry) {
		replace_top(stacks, whole_of(transfer), FRAME_TAIL_CALLED);
	} else {
		switch_context(stacks, transfer);
	}
}

static void take_far_transfer(struct stacks *stacks, const struct transfer *transfer)
{
	size_t index;

	if (kernel_take_exit(stacks, transfer))
		return;
	bool is_unseen = is_unseen_kernel(stacks, transfer->to);
	if (is_unseen || (transfer->to >> 63 && !(transfer->end >> 63))) {
		stop_in_kernel(stacks->current, transfer->end, true);
		if (top_of(stacks)->role == ROLE_FORK)
			save_fork(stacks);
		if (is_unseen)
			return;
		kernel_enter(stacks, transfer->to);
		stacks->current->stop = STOP_NONE;
		push_call(stacks, whole_of(transfer), transfer->end);
	} else if ((index = find_return_address(stacks, transfer->to))) {
		pop_frames_from(stacks, index, FRAME_RETURNED);
	} else if (transfer->to_entry) {
		push_call(stacks, whole_of(transfer), transfer->end);
	}
}

void take_transfer(struct stacks *stacks, const struct transfer *transfer)
{
	switch (transfer->branch) {
	case FLOW_CALL:
	case FLOW_INDIRECT_CALL:
		take_call(stacks, transfer);
		break;
	case FLOW_RETURN:
		take_return(stacks, transfer);
		break;
	case FLOW_FAR:
		take_far_transfer(stacks, transfer);
		break;
	default:
		take_jump(stacks, transfer, transfer->branch == FLOW_INDIRECT_JUMP);
		break;
	}
}
