/* SPDX-License-Identifier: MIT */
/* Decoding with call stacks, under the user's selection. */
#pragma once

#include "ptdecode/calls/select.h"
#include "ptdecode/output/job.h"

struct follow_options {
	struct call_observer observer;
	bool wants_time;
	bool is_extra_pass;  /* as job_look() */
	uint64_t min_weight; /* see call_weight(); instructions count unless job_has_fine_time() */
};

/* Shows the observer the selected calls of the current trace, or its sampled frames. All are left by the end. */
int follow_calls(struct job *job, const struct follow_options *options);

/* The same for each trace that is left. */
int follow_all_calls(struct job *job, const struct follow_options *options);

/* An observer is shown every event. This tells whether one happens within a call that --function chose. */
static inline bool follow_is_within_selection(const struct job *job, const struct call_stack *stack)
{
	return !job->request->calls.function || VEC_LAST(&stack->frames)->level >= 0;
}

/*
 * job_decode() for a sink at FLOW_BLOCKS, which sees only the blocks within --function and --depth. `skip`, unless
 * NULL, gets the address of each of the others.
 */
int follow_blocks(struct job *job, const struct flow_sink *sink, void (*skip)(void *context, uint64_t ip));
int follow_all_blocks(struct job *job, const struct flow_sink *sink);
