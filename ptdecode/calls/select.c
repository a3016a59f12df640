/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/select.h"

#include <errno.h>

#include "base/table.h"
#include "objfile/demangle.h"
#include "ptdecode/image/lines.h"

#define NO_NAMESPACE "(anonymous namespace)::"

enum {
	OUTSIDE = -1 /* the level of a frame that is not within a call of the chosen function */
};

enum name_match {
	MATCH_UNDECIDED,
	MATCH_NO,
	MATCH_YES,
};

static bool is_name_of(const char *full, const char *name)
{
	size_t length = strlen(name);
	if (*name != '(' && strncmp(full, NO_NAMESPACE, strlen(NO_NAMESPACE)) == 0)
		full += strlen(NO_NAMESPACE);
	return strncmp(full, name, length) == 0 && (!full[length] || full[length] == '(' || full[length] == '.');
}

bool function_has_name(const struct function *function, const char *name)
{
	const char *symbol = function_symbol(function);
	if (is_name_of(function_name(function), name))
		return true;
	if (!symbol || function->kind == FUNCTION_PLT_STUB)
		return false;
	if (strcmp(symbol, name) == 0)
		return true;

	for (size_t i = 0; (symbol = function_alias(function, i)); i++) {
		AUTO(freep) char *demangled = demangle_symbol(symbol, false);
		if (strcmp(symbol, name) == 0 || is_name_of(demangled ?: symbol, name)) {
			function_note_alias(function, name);
			return true;
		}
	}
	return false;
}

int selector_is_chosen(struct selector *selector, const struct function *function)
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

/*
 * Shows the observer a call that has already left the stack. For that moment the stack is as it was then, or as it is
 * now if the call takes the place of tail calls that are too short to show.
 */
static int show_tail_caller(struct selector *selector, struct call_stack *stack, struct tail_caller *caller,
			    enum frame_end end)
{
	const struct call_observer *observer = &selector->observer;
	struct frame *frame = &stack->frames.items[caller->index];
	struct frame present = TAKE_AND_SET(*frame, caller->frame);
	size_t count = TAKE_AND_SET(stack->frames.count, caller->index + 1);
	uint64_t time = stack->time, instructions = stack->instructions;
	if (end == FRAME_REPLACED) {
		stack->time = caller->jump_time;
		stack->instructions = caller->jump_instructions;
	}

	int r = 0;
	if (!TAKE_AND_SET(frame->announced, true) && observer->enter)
		r = observer->enter(observer->context, stack, frame);
	if (r >= 0 && observer->leave)
		r = observer->leave(observer->context, stack, frame, end);
	*frame = present;
	stack->frames.count = count;
	stack->time = time;
	stack->instructions = instructions;
	caller->frame.level = OUTSIDE; /* so that it is not shown again */
	return r;
}

/* The calls that ended in a jump to `frame` have lasted longer than it has. */
static int show_tail_callers(struct selector *selector, struct call_stack *stack, const struct frame *frame)
{
	struct tail_chain chain = tail_callers_of(&selector->waiting, stack, (size_t)(frame - stack->frames.items));
	int r = 0;
	for (size_t i = 0; r >= 0 && i < chain.count; i++)
		if (chain.items[i].frame.level != OUTSIDE)
			r = show_tail_caller(selector, stack, &chain.items[i], FRAME_REPLACED);
	return r;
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
		if (frame->origin == FRAME_TAIL_CALLED && selector->selection.min_ns)
			r = show_tail_callers(selector, stack, frame);
		frame->announced = true;
		if (r >= 0 && selector->observer.enter)
			r = selector->observer.enter(selector->observer.context, stack, frame);
	}
	return r;
}

static int select_enter(void *context, struct call_stack *stack, struct frame *frame)
{
	struct selector *selector = context;
	if (selector->selection.function) {
		int chosen = selector_is_chosen(selector, frame->function);
		if (chosen < 0)
			return chosen;
		chosen |= TAKE_AND_SET(selector->follows_tail_call, false);
		frame->level = frame[-1].level != OUTSIDE || chosen ? frame[-1].level + 1 : OUTSIDE;
	}
	return qualifies(&selector->selection, stack, frame) ? announce(selector, stack) : 0;
}

/* The innermost frame is too short to show, but calls that jumped to it may not be. The last of them stands for it. */
static int end_tail_chain(struct selector *selector, struct call_stack *stack, enum frame_end end)
{
	struct frame *frame = VEC_LAST(&stack->frames);
	struct tail_chain chain = tail_callers_of(&selector->waiting, stack, stack->frames.count - 1);
	if (chain.count && chain.items->frame.level == OUTSIDE) {
		/* The observer has seen the first of them jump, so it must see the return that ends that call. */
		frame->announced = true;
		int r = show_tail_callers(selector, stack, frame);
		return r >= 0 && selector->observer.enter
			       ? selector->observer.enter(selector->observer.context, stack, frame)
			       : r;
	}
	for (; chain.count && !qualifies(&selector->selection, stack, &chain.items[chain.count - 1].frame);
	     chain.count--)
		frame->own_instructions += chain.items[chain.count - 1].frame.own_instructions;
	if (!chain.count)
		return 0;

	chain.items[chain.count - 1].frame.own_instructions += TAKE_AND_SET(frame->own_instructions, 0);
	int r = announce(selector, stack);
	for (size_t i = 0; r >= 0 && i < chain.count; i++)
		r = show_tail_caller(selector, stack, &chain.items[i], i + 1 < chain.count ? FRAME_REPLACED : end);
	return r;
}

static int select_leave(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct selector *selector = context;
	selector->follows_tail_call = end == FRAME_REPLACED && frame->level == 0;

	int r = !frame->announced && qualifies(&selector->selection, stack, frame) ? announce(selector, stack) : 0;
	if (r >= 0 && selector->selection.min_ns && frame->level != OUTSIDE) {
		if (end == FRAME_REPLACED && (r = tail_callers_add(&selector->waiting, stack)) != 0)
			return MIN(r, 0);
		if (end != FRAME_REPLACED && !frame->announced)
			r = end_tail_chain(selector, stack, end);
		if (end != FRAME_REPLACED)
			tail_callers_take(&selector->waiting, stack);
	}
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

static int select_whole_calls(void *context, struct call_stack *stack, const struct flow_calls *calls)
{
	struct selector *selector = context;
	struct call_observer observer = selector_observer(selector);
	return whole_calls_show(calls, stack, &observer, selector->selection.min_weight,
				selector->selection.weighs_instructions);
}

struct whole_call_observer selector_whole_call_observer(struct selector *selector, struct whole_call_observer wanted)
{
	if (selection_needs_every_frame(&selector->selection))
		return (struct whole_call_observer){ 0 };
	if (wanted.form && !wanted.calls) {
		wanted.context = selector;
		wanted.calls = select_whole_calls;
	}
	return wanted;
}

void selector_free(struct selector *selector)
{
	VEC_FREE(&selector->matches);
	VEC_FREE(&selector->in_window);
	tail_callers_free(&selector->waiting);
}
