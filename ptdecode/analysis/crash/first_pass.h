/* SPDX-License-Identifier: MIT */
/* The first of the two passes that find a trace's ending. It follows only calls, but those of every thread. */
#pragma once

#include "ptdecode/calls/stack.h"
#include "ptdecode/decoder/decoder.h"

/* Where one of a thread's runs starts, so that the second pass can decode just the last few segments. */
struct run_start {
	uint64_t segment;
	uint64_t instructions; /* how many the thread had executed before it */
};

typedef VEC(struct run_start) run_starts;

/* A signal handler as it began. One that it reaches by a tail call then takes its place on the stack. */
struct handler_call {
	size_t index;
	struct frame entry;
};

struct thread_record {
	run_starts runs;      /* oldest first; of a great many, only the latest */
	VEC(uint64_t) pauses; /* its count of instructions at each gap for which tracing was off */
	bool ends_in_gap;     /* of another kind */
	uint64_t last_ran;    /* the time of the first event after its last instruction, */
	uint64_t ran_before;  /* and its count of instructions then */
	uint64_t last_join;   /* its count of instructions on entry to pthread_join, or 0 */
	uint64_t last_raise;  /* the place of its last ROLE_RAISE call among those of all threads, or 0 */

	/*
	 * The instruction that was last interrupted. When a fault's handler returns, the same instruction faults again,
	 * so this keeps the thread's count of instructions both at the first fault and at the latest return to it.
	 */
	uint64_t interrupted_ip;
	uint64_t first_try;
	uint64_t retried;

	VEC(struct handler_call) handlers; /* outermost first; the last ones may have returned */

	/* The first of the handlers that last ran one after another, with nothing of the interrupted frame between. */
	struct interruption {
		uint64_t ip, frame_start, frame_instructions; /* of what was interrupted */
		uint64_t handler_start;
	} interruption;

	/*
	 * The outermost call of a ROLE_ABORT or ROLE_SANITIZER function. A tail call takes its frame off the stack, as
	 * when glibc 2.41's __assert_fail jumps to __assert_fail_base, and the program has still ended on entry to it.
	 */
	struct abort_call {
		const struct call_stack *stack;
		size_t index;        /* on the stack; 0 before the first */
		struct frame entry;  /* as it began */
		struct frame latest; /* the same, or the last that took its place */
	} abort;
};

/* The frame at `index` or, if that came by tail calls from such a function, the frame of that function. */
const struct frame *frame_as_called(const struct thread_record *record, const frame_list *frames, size_t index);

/* Likewise for a frame that is `in_handler`: the handler that the signal started. */
const struct frame *handler_as_called(const struct thread_record *record, const frame_list *frames, size_t index);

/* A thread as it entered a function that starts a failure. By the time that the program ends, this stack is gone. */
struct incident {
	struct call_stack stack;
	uint64_t last_join; /* as in thread_record */
};

typedef VEC(struct incident) incidents;

struct first_pass {
	bool wants_time; /* for first_pass_last_ran(), which is otherwise as coarse as a run */

	struct stacks *stacks;             /* as they stand at the end */
	VEC(struct thread_record) threads; /* by thread index */
	struct thread_record *current;
	const struct trace_thread *last_thread; /* to execute anything */
	uint64_t first_time;
	uint64_t last_time;
	incidents panics; /* Rust's, oldest first; of a great many, the first and the last */
	size_t omitted_panics;
	incidents go_panics;   /* the latest, recovered or not */
	incidents go_failures; /* the first of each process: the panic that became fatal, or the fatal error */
	uint64_t raises;
	bool is_snapshot; /* older trace was overwritten */
};

/*
 * Decodes the current trace, from its start whatever the time range, since the stacks depend on all that ran before.
 * `pass` starts as all zeroes but for `wants_time`. Call first_pass_free() whatever this returns.
 */
int first_pass_decode(struct first_pass *pass, struct decoder *decoder, bool is_extra_pass);

/* When the thread last executed an instruction. */
uint64_t first_pass_last_ran(const struct first_pass *pass, const struct call_stack *stack);

/* The stack on which Go's runtime or a sanitizer ended the process, which no signal need show. NULL for none. */
const struct call_stack *first_pass_failure(const struct first_pass *pass, const struct trace_end *end);

void first_pass_free(struct first_pass *pass);
