/* SPDX-License-Identifier: MIT */
/*
 * One process of a trace, as something to move about in: forwards and backwards, by an instruction or to a breakpoint.
 *
 * The threads take turns in the order of the trace's runs, and the cursor stands between two instructions of one run.
 * That fixes how far each thread has come. A thread's stack there is rebuilt from its nearest checkpoint.
 */
#pragma once

#include "ptdecode/calls/stack.h"
#include "ptdecode/decoder/decoder.h"
#include "ptdecode/image/loaded.h"

struct checkpoint {
	size_t run;        /* in replay_thread.runs: the stack is as it was before that one */
	uint64_t position; /* of that run */
	struct stacks *stacks;
};

struct replay_thread {
	const struct trace_thread *thread; /* NULL for one that is not replayed */
	run_numbers runs;
	VEC(struct checkpoint) checkpoints;
	uint64_t end;        /* its last position, as a count of instructions */
	bool ends_in_kernel; /* so it is known where it would have gone on */
	uint64_t fault;      /* its position when it was last interrupted at the crash's address, or UINT64_MAX */
};

struct replay_cursor {
	size_t run;      /* in the decoder's index */
	uint64_t offset; /* how many of its instructions have been executed */
};

/* A place in a thread before which something is missing. */
struct replay_gap {
	struct replay_cursor cursor;
	struct replay_thread *thread; /* set once all threads are known */
	uint64_t position;
	bool is_oldest; /* the start of a snapshot; otherwise see `cause` */
	enum flow_gap_cause cause;
};

struct replay {
	struct decoder *decoder;
	const struct trace_end *end;       /* of the process, or NULL */
	struct trace_end own_end;          /* what `end` points to, when the flow had to correct the record */
	VEC(struct replay_thread) threads; /* by thread index */
	struct replay_thread *subject;     /* that crashed, or else that ran last */
	run_numbers runs;                  /* of those threads, with instructions */
	VEC(struct replay_gap) gaps;
	struct file_history files; /* its moments are runs */
	struct replay_cursor cursor;

	const struct replay_gap *announced; /* the last stop's, which does not stop the next move */
	struct stacks *first_pass;          /* knows the outer frames of threads that begin in mid-run */
	struct stretch *stretch;            /* see view.c */
	struct excerpt scanned;
};

/*
 * Indexes the current trace, and puts the cursor at its end. For a thread that died of a fault or a panic, that is
 * where it began, unless `goes_past_fault` asks for what came afterwards. Call replay_free() whatever this returns.
 */
int replay_open(struct replay *replay, struct decoder *decoder, bool goes_past_fault);
void replay_free(struct replay *replay);

static inline const struct indexed_run *replay_run(const struct replay *replay, size_t run)
{
	return &replay->decoder->index.runs.items[run];
}

static inline const struct file_period *replay_period(const struct replay *replay)
{
	return file_history_at(&replay->files, replay->cursor.run);
}

/* How many of a run's instructions are replayed. */
uint64_t replay_run_length(const struct replay *replay, size_t run);

/* How many of `runs` are below `run`. */
size_t count_runs_before(const run_numbers *runs, size_t run);

/* How many instructions the thread has executed at the cursor. */
uint64_t replay_position(const struct replay *replay, const struct replay_thread *thread);

/* Whether the thread has begun, and has not exited, at the cursor. */
bool replay_has_thread(const struct replay *replay, const struct replay_thread *thread);
bool replay_is_at_end(const struct replay *replay);

/* A thread at the cursor. It is good until the next view. */
struct thread_view {
	uint64_t ip; /* of its next instruction */
	const struct call_stack *stack;
	bool has_just_returned;
};

int replay_view(struct replay *replay, const struct replay_thread *thread, struct thread_view *ret);
void stretch_free(struct stretch *stretch);

struct replay_stop {
	enum {
		STOP_STEPPED,
		STOP_AT_BREAKPOINT,
		STOP_AT_GAP,
		STOP_IN_NEXT_PERIOD, /* where the breakpoints may have other addresses */
		STOP_AT_START,
		STOP_AT_END,
	} reason;
	struct replay_thread *thread;
	const struct replay_gap *gap;
};

/* Executes or takes back one instruction of `thread`. The other threads keep up, and stop for nothing. */
struct replay_stop replay_step(struct replay *replay, struct replay_thread *thread, bool backwards);

struct replay_move {
	struct replay_thread *thread; /* to name at either end of the trace */
	bool is_alone;                /* the other threads stop for nothing */
	bool backwards;
	const uint64_t *breakpoints;
	size_t breakpoint_count;
};

/* Goes on until a thread is about to execute the instruction at a breakpoint, or to a gap, an end or other files. */
int replay_continue(struct replay *replay, const struct replay_move *move, struct replay_stop *ret);
