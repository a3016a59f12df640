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
	uint32_t note;  /* for the observer's own use */
	int32_t level;  /* 0 for the outermost frame that the observer sees */
	uint8_t origin; /* enum frame_origin */
	uint8_t role;   /* enum function_role */
	bool guessed;
	bool in_handler;        /* it, or a frame that it replaced, was FRAME_SIGNALLED */
	bool after_system_call; /* a handler that was entered at a system call, and so not for a fault */

	/* For the tracker and the selection. */
	bool called_setjmp;
	bool announced;
	bool is_indexed;
	uint8_t inner_calls; /* open calls to its own middle, as in a retpoline */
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

/* A copy that holds only this thread, and has no observer. NULL when memory ran out. */
struct stacks *stacks_checkpoint(const struct stacks *stacks, const struct trace_thread *thread);

/* Gets the counts of blocks, as flow_sink.count does. */
struct count_observer {
	void *context;
	int (*count)(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken);
};

/* Has stacks_sink() want counts, unless `observer` is all zeroes. */
void stacks_observe_counts(struct stacks *stacks, struct count_observer observer);

/* A sink at FLOW_CALLS that feeds the stacks. */
struct flow_sink stacks_sink(struct stacks *stacks, bool wants_time);

/*
 * For a caller with a sink of its own, to call from that sink's callbacks. Feed either transfers or blocks; blocks need
 * flow_sink.wants_functions. Each returns 0 or a negative errno.
 */
int stacks_run(struct stacks *stacks, const struct flow_run *run);
int stacks_event(struct stacks *stacks, const struct flow_event *event);
int stacks_transfers(struct stacks *stacks, const struct flow_transfer *transfers, size_t count);
int stacks_block(struct stacks *stacks, const struct flow_block *block);

/* For flow_sink.is_skippable, when the observer does not need the calls of ordinary functions that returned. */
flow_transfer_test stacks_transfer_is_skippable;

/* At the end of the trace: ends every frame that is still open, as FRAME_LOST. */
int stacks_finish(struct stacks *stacks);

/* The stack of the thread whose run came last. */
struct call_stack *stacks_current(const struct stacks *stacks);

/* NULL for a thread that has not run. */
struct call_stack *stacks_of_thread(const struct stacks *stacks, const struct trace_thread *thread);

/* Once something has run: whether every thread can be expected to show from its first instruction. */
bool stacks_saw_all_begin(const struct stacks *stacks);

/* Has each thread start beneath the callers that it was seen to return to in an earlier pass, which must outlive it. */
void stacks_learn_from(struct stacks *stacks, const struct stacks *earlier);

/*
 * Which goroutine ran when, in the Go programs of one trace. Without it, a goroutine that goes on has unknown callers.
 * Fill it in one pass over the whole trace, with time, and then complete it: 0 or -ENOMEM. It then serves any passes.
 */
struct go_history;

struct go_history *go_history_new(void);
void go_history_free(struct go_history *history);
void stacks_use_go_history(struct stacks *stacks, struct go_history *history);
int stacks_complete_go_history(struct stacks *stacks);

/* The function's printable name, or a stand-in for what is unknown. Call it from one thread only. */
const char *frame_name(const struct frame *frame);
