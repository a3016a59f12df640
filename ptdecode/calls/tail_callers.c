/* SPDX-License-Identifier: MIT */
#include "ptdecode/calls/tail_callers.h"

#include <errno.h>

#include "base/table.h"

#define RESOLVER_PREFIX "_dl_runtime_"

bool function_binds_symbol(const struct function *function)
{
	if (function->kind == FUNCTION_PLT_STUB)
		return false;
	const char *symbol = function_symbol(function);
	return symbol ? strncmp(symbol, RESOLVER_PREFIX, strlen(RESOLVER_PREFIX)) == 0
		      : function_is_in_loader(function);
}

bool frame_binds_symbol(const struct frame *frame)
{
	return frame->origin == FRAME_TAIL_CALLED && frame->function && function_binds_symbol(frame->function);
}

int tail_callers_add(struct tail_callers *callers, const struct call_stack *stack)
{
	tail_caller_list *list = TABLE_AT(&callers->threads, stack->thread->index);
	if (!list)
		return -ENOMEM;
	size_t index = stack->frames.count - 1;
	const struct frame *frame = &stack->frames.items[index];
	if ((list->count >= MAX_TAIL_CALLERS && list->items[list->count - MAX_TAIL_CALLERS].index == index) ||
	    frame_binds_symbol(frame))
		return 0;
	return VEC_PUSH(list, (struct tail_caller){ *frame, index, stack->time, stack->instructions }) ? 1 : -ENOMEM;
}

struct tail_chain tail_callers_of(const struct tail_callers *callers, const struct call_stack *stack, size_t index)
{
	if (stack->thread->index >= callers->threads.count)
		return (struct tail_chain){ 0 };
	const tail_caller_list *list = &callers->threads.items[stack->thread->index];
	size_t end = list->count;
	while (end && list->items[end - 1].index > index)
		end--;
	size_t first = end;
	while (first && list->items[first - 1].index == index)
		first--;
	return (struct tail_chain){ first < end ? list->items + first : NULL, end - first };
}

void tail_callers_free(struct tail_callers *callers)
{
	VEC_FOREACH(list, &callers->threads)
		VEC_FREE(list);
	VEC_FREE(&callers->threads);
}
