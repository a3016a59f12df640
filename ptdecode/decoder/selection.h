/* SPDX-License-Identifier: MIT */
/* Decodes with call stacks, and shows only the calls that decoder_options.calls selects. */
#pragma once

#include "ptdecode/calls/select.h"
#include "ptdecode/decoder/decoder.h"

/* Whether a pass for the calls of the current trace can count its blocks too. */
bool decoder_counts_with_calls(const struct decoder *decoder);

struct call_pass_options {
	struct call_observer observer;
	struct whole_call_observer whole_calls; /* if set, it may get calls in place of `observer` */
	struct flow_segment_set without_whole_calls;
	struct count_observer counts; /* may be set only where decoder_counts_with_calls() */
	bool wants_time;
	bool is_extra_pass;  /* as decoder_extra_pass() */
	bool is_repeated;    /* one of several passes that want the same, which then share the engine's caches */
	bool shows_all;      /* whatever the function and depth that are selected */
	uint64_t min_weight; /* see call_weight(); instructions count unless decoder_has_fine_time() */
};

/* For an observer that is shown all, and has a selector of its own to find the function. */
void notify_if_function_never_ran(const struct decoder *decoder, const struct selector *selector);

/* Shows the observer the selected calls of the current trace, or its sampled frames. Each gets its `leave`. */
int decode_calls(struct decoder *decoder, const struct call_pass_options *options);

/* The same for each trace that is left. */
int decode_all_calls(struct decoder *decoder, const struct call_pass_options *options);

/* Whether listings and timelines show this event among the calls: a PTWRITE, a CPU record, a VM entry or exit. */
static inline bool is_instant(const struct flow_event *event)
{
	return event->type == FLOW_EVENT_PTWRITE || event->type == FLOW_EVENT_CPU_RECORD ||
	       event->type == FLOW_EVENT_GUEST;
}

/* An observer is shown every event. This tells whether one happens within a call that is selected by its function. */
static inline bool is_within_selection(const struct decoder *decoder, const struct call_stack *stack)
{
	return !decoder->options->calls.function || VEC_LAST(&stack->frames)->level >= 0;
}

/*
 * decoder_decode() for a sink at FLOW_BLOCKS, which sees only the blocks within the selected function and depth.
 * `skip`, unless NULL, gets the address of each of the others.
 */
int decode_blocks(struct decoder *decoder, const struct flow_sink *sink, void (*skip)(void *context, uint64_t ip));

/* The same for each trace that is left. With `last`, all but so many instructions at the end of each may be left out.
 */
int decode_all_blocks(struct decoder *decoder, const struct flow_sink *sink, uint64_t last);
