/* SPDX-License-Identifier: MIT */
/*
 * Shows samples to an observer of calls. A frame begins with the first sample that has it, and ends with the first that
 * does not, or when its thread stops being sampled. Samples are counted in place of instructions.
 */
#pragma once

#include "ptdecode/calls/stack.h"

/* Fill in the first two members and zero the rest. */
struct sample_stacks {
	struct call_observer observer;
	uint64_t interval; /* see samples_interval() */
	VEC(struct call_stack) threads;
	struct call_stack *current;
};

/* For samples_decode(). */
struct flow_sink sample_stacks_sink(struct sample_stacks *stacks);

/* Leaves every frame that is left. */
int sample_stacks_finish(struct sample_stacks *stacks);
void sample_stacks_free(struct sample_stacks *stacks);
