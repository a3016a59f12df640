/* SPDX-License-Identifier: MIT */
/*
 * The CPU's stack of return addresses, which gives a compressed return its target. Every near return takes one off, as
 * in perf. libipt takes one off only for a compressed return, and forgets them all when it is restarted. So the engine
 * keeps this stack, and lets libipt take only those returns on which the two must agree.
 */
#pragma once

#include "ptdecode/flow/flow.h"

enum {
	RETURN_STACK_SIZE = 64
};

struct return_stack {
	uint64_t addresses[RETURN_STACK_SIZE];
	unsigned top;
	unsigned count;
	unsigned known_to_libipt; /* how many of the newest are also on top of libipt's stack */
	unsigned disputed;        /* how many of the oldest have seen an uncompressed return take one above them */
};

/* Follows a block whose branch went to `to`, with tracing on. */
void return_stack_follow(struct return_stack *stack, const struct flow_block *block, uint64_t to, bool is_compressed);

static inline void return_stack_clear(struct return_stack *stack)
{
	stack->count = stack->known_to_libipt = stack->disputed = 0;
}

/* The stack must not be empty. */
static inline uint64_t return_stack_top(const struct return_stack *stack)
{
	return stack->addresses[stack->top % RETURN_STACK_SIZE];
}
