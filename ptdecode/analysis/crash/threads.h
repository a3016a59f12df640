/* SPDX-License-Identifier: MIT */
/* Where each living thread stands, and for how long it has been still: the first thing to ask of a hang. */
#pragma once

#include "ptdecode/analysis/crash/first_pass.h"
#include "ptdecode/analysis/crash/frames.h"

struct thread_state {
	const struct trace_thread *thread;
	uint64_t idle_ns;
	bool is_unseen; /* all that it ran was overwritten: it has no stack, and has been idle for at least that long */
	size_t omitted_frames; /* see describe_frames() */
	size_t omitted_at;
	ending_frames stack;                /* innermost first */
	const struct ending_frame *culprit; /* in `stack`, or NULL; see find_culprit() */
	size_t group_size; /* on the first of the threads that have equal stacks, how many they are; else 0 */

	/* For sorting. */
	uint64_t group_idle_ns;
	size_t group;
};

/* Equal stacks stand together. Among the groups, and within each, the longest still comes first. */
typedef VEC(struct thread_state) thread_states;

/* When the threads are looked at. */
struct moment {
	uint64_t alive_at; /* one that ended by then is left out; a crash or an exit ends the others only later */
	uint64_t now;
};

/* `end` and `shown` are the subject's, and either may be NULL. */
struct moment moment_of(const struct decoder *decoder, const struct first_pass *pass, const struct trace_end *end,
			const struct trace_thread *shown);

/* The end of the stack's process if that came by `time` and is not `subject`, else NULL. */
const struct trace_end *process_end_before(const struct trace *trace, const struct call_stack *stack,
					   const struct trace_end *subject, uint64_t time);

/* `ret` starts as all zeroes. Call thread_states_free() whatever these return. */
int thread_states_from_pass(thread_states *ret, const struct decoder *decoder, const struct first_pass *pass,
			    const struct trace_end *end, const struct trace_thread *shown);

/* Decodes the current trace, as its main pass. */
int thread_states_find(thread_states *ret, struct decoder *decoder);
void thread_states_free(thread_states *states);
