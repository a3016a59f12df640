/* SPDX-License-Identifier: MIT */
/*
 * Each thread's call stack, rebuilt from its branches.
 *
 * The stack is the one that a debugger would show: a tail call replaces its caller, a .cold part is its function, and
 * longjmp, exceptions and context switches take frames away. Every return is checked against the address that its call
 * pushed. Where the trace does not say who called, there is a frame of unknown callers; a frame that is only the
 * likeliest of several is marked as guessed.
 */
#pragma once

#include "ptdecode/calls/roles.h"
#include "ptdecode/flow/flow.h"

#define GUESSED_MARK " (guessed)"

enum frame_origin {
	FRAME_CALLED,
	FRAME_TAIL_CALLED,
	FRAME_SIGNALLED,       /* a handler of a signal or an interrupt */
	FRAME_FOUND,           /* already running: its call was not seen, or it comes back with its context */
	FRAME_UNKNOWN_CALLERS, /* stands for any number of frames */
};

enum frame_end {
	FRAME_RETURNED, /* or was unwound */
	FRAME_REPLACED, /* by a tail call */
	FRAME_LOST,     /* at a gap, a context switch or the end of the trace */
};

struct frame {
	const struct function *function; /* never a .cold part; NULL for unknown callers and unmapped code */
	uint64_t return_address;         /* 0 when unknown; in a handler, where the thread was interrupted */
	uint64_t start_time;
	uint64_t start_instructions; /* the thread's, when the frame began */
	uint64_t own_instructions;
	uint32_t note;  /* the observer's */
	int32_t level;  /* 0 for the outermost frame that the observer sees */
	uint8_t origin; /* enum frame_origin */
	uint8_t role;   /* enum function_role */
	bool guessed;
	bool in_handler;        /* it, or a frame that it replaced, was FRAME_SIGNALLED */
	bool after_system_call; /* a handler that was entered at a system call, and so not for a fault */

	/* For the tracker and the selection. */
	bool called_setjmp;
	bool announced;
	uint8_t inner_calls; /* to its own middle, as in a retpoline */
	uint64_t inner_return_address;
	const struct function *replaced;
};

/* Outermost first. The first item is no frame, so that each real one has something beneath it. */
typedef VEC(struct frame) frame_list;

/* A copy of a list that is not empty. Its items are NULL when memory ran out. */
frame_list frames_copy(const frame_list *frames);

struct call_stack {
	const struct trace_thread *thread;
	const struct space *space;
	const struct trace_stream *stream; /* of its last run */
	frame_list frames;
	uint64_t time;
	uint64_t instructions;
	uint64_t ip; /* where the thread was last interrupted, or will go on after a system call */
	bool in_system_call;
	bool outside_filters;   /* it has branched to code that is not traced */
	size_t frames_in_doubt; /* the items before this index were there before a gap, and may be gone */
	uint64_t last_gap;      /* `instructions` at the last gap that may have hidden returns; 0 for none */
	int32_t callers_found;  /* how often the outermost known frame returned */
};

/* Any may be NULL. The frame is on the stack during each call. A negative errno ends the decode. */
struct call_observer {
	void *context;
	int (*enter)(void *context, struct call_stack *stack, struct frame *frame);
	int (*leave)(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end);
	int (*event)(void *context, struct call_stack *stack, const struct flow_event *event);
};

/* The stacks of one trace. */
struct stacks;

/* NULL when memory ran out. */
struct stacks *stacks_new(struct trace *trace, const struct call_observer *observer);
void stacks_free(struct stacks *stacks);
DEFINE_CLEANUP(struct stacks *, stacks_free)

/* A sink at FLOW_CALLS that feeds them. */
struct flow_sink stacks_sink(struct stacks *stacks, bool wants_time);

/* The same by hand. Feed either hops or blocks, which must come with their functions. */
int stacks_run(struct stacks *stacks, const struct flow_run *run);
int stacks_event(struct stacks *stacks, const struct flow_event *event);
int stacks_hops(struct stacks *stacks, const struct flow_hop *hops, size_t count);
int stacks_block(struct stacks *stacks, const struct flow_block *block);

/* A sink's `is_routine`, where no observer minds the calls of ordinary functions that returned. */
flow_hop_test stacks_hop_is_routine;

/* Leaves every frame that is left. */
int stacks_finish(struct stacks *stacks);

/* That of the last run. */
struct call_stack *stacks_current(const struct stacks *stacks);

/* NULL for a thread that has not run. */
struct call_stack *stacks_of_thread(const struct stacks *stacks, const struct trace_thread *thread);

/* Once something has run: whether every thread can be expected to show from its first instruction. */
bool stacks_saw_all_begin(const struct stacks *stacks);

/* Has each thread start beneath the callers that it was seen to return to in an earlier pass, which must outlive it. */
void stacks_learn_from(struct stacks *stacks, const struct stacks *earlier);

/* Printable. From one thread only. */
const char *frame_name(const struct frame *frame);
