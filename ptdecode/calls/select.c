/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/select.h"

#include <errno.h>

#include "base/table.h"

#define NO_NAMESPACE "(anonymous namespace)::"

enum {
	OUTSIDE = -1 /* the level of a frame that is not within a call of the chosen function */
};

enum match {
	MATCH_UNDECIDED,
	MATCH_NO,
	MATCH_YES,
};

bool function_has_name(const struct function *function, const char *name)
{
	const char *full = function_name(function);
	const char *symbol = function_symbol(function);
	size_t length = strlen(name);
	if (*name != '(' && strncmp(full, NO_NAMESPACE, strlen(NO_NAMESPACE)) == 0)
		full += strlen(NO_NAMESPACE);
	if (strncmp(full, name, length) == 0 && (!full[length] || full[length] == '(' || full[length] == '.'))
		return true;
	return symbol && function->kind != FUNCTION_PLT_STUB && strcmp(symbol, name) == 0;
}

/* 1 or 0, or a negative errno. */
static int is_chosen(struct selector *selector, const struct function *function)
{
	if (!function)
		return 0;
	uint8_t *match = TABLE_AT(&selector->matches, function->index);
	if (!match)
		return -ENOMEM;
	if (*match == MATCH_UNDECIDED)
		*match = function_has_name(function, selector->selection.function) ? MATCH_YES : MATCH_NO;
	selector->function_ran |= *match == MATCH_YES;
	return *match == MATCH_YES;
}

static bool qualifies(const struct call_selection *selection, const struct call_stack *stack, const struct frame *frame)
{
	return frame->level != OUTSIDE && (!selection->depth || (uint32_t)frame->level < selection->depth) &&
	       stack->time >= selection->from_time && stack->time - frame->start_time >= selection->min_ns &&
	       call_weight(stack, frame, selection->weighs_instructions) >= selection->min_weight;
}

/* Announces the frames that qualify now. A caller qualifies no later than its callee. */
static int announce(struct selector *selector, struct call_stack *stack)
{
	struct frame *top = VEC_LAST(&stack->frames);
	struct frame *frame = top + 1;
	while (frame[-1].level != OUTSIDE && !frame[-1].announced)
		frame--;

	int r = 0;
	for (; r >= 0 && frame <= top && qualifies(&selector->selection, stack, frame); frame++) {
		frame->announced = true;
		if (selector->observer.enter)
			r = selector->observer.enter(selector->observer.context, stack, frame);
	}
	return r;
}

static int select_enter(void *context, struct call_stack *stack, struct frame *frame)
{
	struct selector *selector = context;
	if (selector->selection.function) {
		int chosen = is_chosen(selector, frame->function);
		if (chosen < 0)
			return chosen;
		chosen |= TAKE_AND_SET(selector->follows_tail_call, false);
		frame->level = frame[-1].level != OUTSIDE || chosen ? frame[-1].level + 1 : OUTSIDE;
	}
	return qualifies(&selector->selection, stack, frame) ? announce(selector, stack) : 0;
}

static int select_leave(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct selector *selector = context;
	selector->follows_tail_call = end == FRAME_REPLACED && frame->level == 0;

	int r = !frame->announced && qualifies(&selector->selection, stack, frame) ? announce(selector, stack) : 0;
	if (!frame->announced)
		frame[-1].own_instructions += frame->own_instructions;
	else if (r >= 0 && selector->observer.leave)
		r = selector->observer.leave(selector->observer.context, stack, frame, end);
	return r;
}

/* What ran before the window is not counted, though it was followed so that the stacks are whole. */
static int open_window(struct selector *selector, struct call_stack *stack)
{
	bool *in_window = TABLE_AT(&selector->in_window, stack->thread->index);
	if (!in_window)
		return -ENOMEM;
	if (TAKE_AND_SET(*in_window, true))
		return 0;

	VEC_FOREACH(frame, &stack->frames) {
		frame->own_instructions = 0;
		frame->start_time = selector->selection.from_time;
		if (frame->origin != FRAME_UNKNOWN_CALLERS)
			frame->origin = FRAME_FOUND;
	}
	return announce(selector, stack);
}

static int select_event(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct selector *selector = context;
	int r = 0;
	if (selector->selection.from_time && stack->time >= selector->selection.from_time)
		r = open_window(selector, stack);
	if (r >= 0 && event->type == FLOW_EVENT_GAP)
		r = announce(selector, stack);
	if (r >= 0 && selector->observer.event && stack->time >= selector->selection.from_time)
		r = selector->observer.event(selector->observer.context, stack, event);
	return r;
}

struct call_observer selector_observer(struct selector *selector)
{
	const struct call_selection *wanted = &selector->selection;
	if (!wanted->function && !wanted->depth && !wanted->min_ns && !wanted->from_time && !wanted->min_weight)
		return selector->observer;
	return (struct call_observer){ selector, select_enter, select_leave, select_event };
}

void selector_free(struct selector *selector)
{
	VEC_FREE(&selector->matches);
	VEC_FREE(&selector->in_window);
}
