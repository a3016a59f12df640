/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/libipt/returns.h"

#include "base/macro.h"

static void push(struct return_stack *stack, uint64_t address)
{
	stack->addresses[++stack->top % RETURN_STACK_SIZE] = address;
	if (stack->count < RETURN_STACK_SIZE)
		stack->count++;
	else if (stack->disputed)
		stack->disputed--;
	stack->known_to_libipt = MIN(stack->known_to_libipt + 1, stack->count);
}

static void pop(struct return_stack *stack, bool is_compressed)
{
	if (!stack->count)
		return;
	stack->top--;
	stack->count--;
	stack->known_to_libipt = is_compressed && stack->known_to_libipt ? stack->known_to_libipt - 1 : 0;
	stack->disputed = is_compressed ? MIN(stack->disputed, stack->count) : stack->count;
}

void return_stack_follow(struct return_stack *stack, const struct flow_block *block, uint64_t to, bool is_compressed)
{
	if (block->branch == FLOW_RETURN)
		pop(stack, is_compressed);
	else if (block->branch == FLOW_INDIRECT_CALL || (block->branch == FLOW_CALL && to != block->end))
		push(stack, block->end);
}
