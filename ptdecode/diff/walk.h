/* SPDX-License-Identifier: MIT */
/* Decodes a trace into the steps of its threads. */
#pragma once

#include "ptdecode/calls/stack.h"
#include "ptdecode/diff/steps.h"
#include "ptdecode/output/job.h"

/* Where a thread stands, between two blocks. */
struct position {
	const struct function *function;
	uint64_t ip;  /* of the last instruction or, after an interruption, of the next; 0 when unknown */
	uint64_t end; /* where it goes on if it does not branch */
	uint64_t steps;
	struct departure departure;
	uint8_t branch; /* enum flow_branch */
};

/* Fill in the members above `run` and zero the rest. */
struct walk {
	struct step_names *names;
	struct stacks *stacks; /* if not NULL, kept as they were before the step that is being shown */
	/* The current run's thread takes a step to the address `to`. Returns as a sink does. */
	int (*step)(struct walk *walk, uint32_t number, uint64_t to);
	void *context;

	struct flow_run run;
	struct position *current;
	VEC(struct position) positions; /* by thread index */
};

/* An extra pass over the job's current trace. */
int walk_trace(struct walk *walk, struct job *job);
void walk_free(struct walk *walk);
