/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/whole_calls.h"

#include <errno.h>

#include "base/macro.h"

struct call_replay {
	struct call_stack *stack;
	const struct call_observer *observer;
	const struct function *const *functions;
	uint64_t base_instructions; /* from the scale of the calls to the thread's */
	const struct flow_call *open[FLOW_MAX_CALL_DEPTH];
	size_t open_count;
};

static int enter(struct call_replay *replay, const struct flow_call *call)
{
	struct call_stack *stack = replay->stack;
	stack->time = call->start_time;
	stack->instructions = replay->base_instructions + call->start_instructions;
	struct frame frame = {
		.function = replay->functions[call->function],
		.start_time = stack->time,
		.start_instructions = stack->instructions,
		.level = VEC_LAST(&stack->frames)->level + 1,
		.origin = call->tail_calls ? FRAME_TAIL_CALLED : FRAME_CALLED,
		.role = ROLE_ORDINARY,
	};
	if (!VEC_PUSH(&stack->frames, frame))
		return -ENOMEM;
	replay->open[replay->open_count++] = call;
	const struct call_observer *observer = replay->observer;
	return observer->enter ? observer->enter(observer->context, stack, VEC_LAST(&stack->frames)) : 0;
}

/* Ends the open calls that `next` is not within; for NULL, all of them. */
static int leave_before(struct call_replay *replay, const struct flow_call *next)
{
	struct call_stack *stack = replay->stack;
	const struct call_observer *observer = replay->observer;
	int r = 0;
	while (replay->open_count && (!next || replay->open[replay->open_count - 1]->depth >= next->depth)) {
		const struct flow_call *call = replay->open[--replay->open_count];
		bool is_replaced = next && next->tail_calls && next->depth == call->depth;
		stack->time = call->end_time;
		stack->instructions = replay->base_instructions + call->end_instructions;
		if (r >= 0 && observer->leave)
			r = observer->leave(observer->context, stack, VEC_LAST(&stack->frames),
					    is_replaced ? FRAME_REPLACED : FRAME_RETURNED);
		stack->frames.count--;
	}
	return r;
}

/* Leaves `open` alone, which is large. */
static void start_replay(struct call_replay *replay, const struct flow_calls *calls, struct call_stack *stack,
			 const struct call_observer *observer)
{
	replay->stack = stack;
	replay->observer = observer;
	replay->base_instructions = stack->instructions - calls->start_instructions;
	replay->functions = calls->functions;
	replay->open_count = 0;
}

int whole_calls_show(const struct flow_calls *calls, struct call_stack *stack, const struct call_observer *observer,
		     uint64_t min_weight, bool weighs_instructions)
{
	struct call_replay replay;
	start_replay(&replay, calls, stack, observer);
	int r = 0;
	for (size_t i = 0; r >= 0 && i < calls->count; i++) {
		const struct flow_call *call = &calls->items[i];
		if (whole_call_weight(call, weighs_instructions) >= min_weight &&
		    (r = leave_before(&replay, call)) >= 0)
			r = enter(&replay, call);
	}
	int left = leave_before(&replay, NULL);
	return r < 0 ? r : left;
}

/*
 * How many calls, from the first on and none less deep, end within `min_ns` of its start. They are whole chains of tail
 * calls, with their callees.
 */
static size_t count_short_calls(const struct flow_call *calls, size_t count, uint64_t min_ns)
{
	size_t end = 0;
	while (end < count && calls[end].depth >= calls->depth && calls[end].end_time - calls->start_time < min_ns)
		end++;
	if (end == count || calls[end].depth < calls->depth)
		return end;
	while (calls[end].depth > calls->depth || calls[end].tail_calls)
		end--;
	return end;
}

int whole_calls_show_long(const struct flow_calls *calls, struct call_stack *stack,
			  const struct call_observer *observer, uint64_t min_ns, short_calls_callback *take_short)
{
	struct call_replay replay;
	start_replay(&replay, calls, stack, observer);
	struct flow_calls part = { .functions = calls->functions };
	int r = 0;
	for (size_t i = 0; r >= 0 && i < calls->count; i += part.count ?: 1) {
		part.items = &calls->items[i];
		part.count = part.items->tail_calls ? 0 : count_short_calls(part.items, calls->count - i, min_ns);
		if ((r = leave_before(&replay, part.items)) >= 0)
			r = part.count ? take_short(observer->context, stack, &part) : enter(&replay, part.items);
	}
	int left = leave_before(&replay, NULL);
	return r < 0 ? r : left;
}
