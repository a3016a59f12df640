/* SPDX-License-Identifier: MIT */
/* Decodes a trace into the steps of its threads. */
#pragma once

#include "ptdecode/analysis/diff/steps.h"
#include "ptdecode/calls/stack.h"
#include "ptdecode/decoder/decoder.h"

/* Where a thread stands, between two blocks. */
struct thread_position {
	const struct function *function;
	uint64_t ip;  /* of the last instruction or, after an interruption, of the next; 0 when unknown */
	uint64_t end; /* where it goes on if it does not branch */
	uint64_t steps;
	struct outgoing_steps outgoing;
	uint8_t branch; /* enum flow_branch */
};

/* Fill in the members above `run` and zero the rest. */
struct step_decoder {
	struct step_table *table;
	struct stacks *stacks; /* optional: during `step`, the stacks as they were before it */
	/* The current run's thread takes a step to the address `to`. Returns as a sink does. */
	int (*step)(struct step_decoder *steps, uint32_t number, uint64_t to);
	void *context;

	struct flow_run run;
	struct thread_position *current;
	VEC(struct thread_position) positions; /* by thread index */
};

/* An extra pass over the decoder's current trace. */
int step_decoder_run(struct step_decoder *steps, struct decoder *decoder);
void step_decoder_free(struct step_decoder *steps);
