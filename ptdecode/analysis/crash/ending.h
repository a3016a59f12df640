/* SPDX-License-Identifier: MIT */
/*
 * How a trace ends: in which thread, on what stack, and after which calls and source lines.
 *
 * The ending is taken where the program went wrong, not where it died: at the fault whose handler never came back, or
 * on entry to abort, a failed assert, an uncaught throw, a panic, a sanitizer's report or exit. Its strings live as
 * long as the trace.
 */
#pragma once

#include "ptdecode/analysis/crash/threads.h"
#include "ptdecode/analysis/origin/origin.h"

enum ending_cause {
	CAUSE_NONE,  /* it exited, died of a signal that is no crash, or still runs */
	CAUSE_FAULT, /* of the instruction that the stack ends at */
	CAUSE_ABORT, /* it raised the signal itself */
	CAUSE_SENT,  /* by another process or thread, or the kernel: the stack is only where it was, with no culprit */
	CAUSE_PANIC, /* in Go or Rust */
	CAUSE_FATAL_ERROR, /* of Go's runtime */
	CAUSE_SANITIZER,
};

/* A call or a source line. The steps of a loop are listed once, and the last of them holds the count. */
struct history_step {
	const struct function *function;
	struct source_frame source; /* for a line */
	int32_t depth;              /* for a call */
	uint32_t loop_steps;        /* on a loop's last step, how many it has; else 0 */
	uint64_t at_instruction;    /* how many the thread had executed before it; in a loop, on the last turn */
	uint64_t repeats;
	bool repeats_at_least; /* the loop was already running where the history begins */
};

typedef VEC(struct history_step) history_steps;

/* A thread other than the one that is shown. */
struct ending_thread {
	const struct trace_thread *thread;
	struct ending_frame place; /* its innermost frame outside the runtime libraries */
	const char *waiting_in;    /* the runtime function that that frame called, or NULL */
	uint64_t last_time;
	bool ended;                  /* before the shown thread last ran */
	const struct trace_end *end; /* of its process, if that is another one and has ended */
};

/* One of Rust's. */
struct ending_panic {
	const struct trace_thread *thread;
	struct ending_frame place; /* its culprit; `function` is NULL when its start was overwritten */
	uint64_t time;
	bool is_shown; /* the ending is this panic */
};

/* It points into itself, so it is not to be copied. */
struct ending {
	/*
	 * How the process ended, as the flow corrects the record; NULL when it had not. `crashed` is also set for a
	 * failure of Go's or a sanitizer's, where `signal` may be 0. A Rust panic that led to an exit is no crash.
	 */
	const struct trace_end *end;
	const struct trace_end *recorded_end; /* the same among the trace's facts; see subject_end() */
	struct trace_end own_end;             /* what `end` points to */
	enum ending_cause cause;
	const struct trace_thread *sending_thread; /* for CAUSE_SENT, if it is of the same process */
	const char *process_name;                  /* of end->pid, or NULL */
	const char *sender_name;                   /* of end->sender, if that process is in the trace */

	const struct trace_thread *thread; /* the one that is shown; NULL when nothing of it was decoded */
	const char *ended_by;              /* abort, exit or the like, if the ending is its entry */
	const char *handler;               /* the signal handler that ran after the fault, or NULL */
	uint64_t instructions;             /* how many the thread had executed at the ending */
	uint64_t fault_ip;                 /* the instruction that then faulted or was interrupted, or 0 */
	bool is_one_of_several;            /* the program caught all its panics, and this is only the first */
	bool ends_in_gap;                  /* so the thread may have run on beyond what is shown */
	bool ends_untraced;                /* in code outside the address filters */
	bool is_snapshot;                  /* older history was overwritten */
	bool is_sampled;     /* so the stack is only the place of the signal, and there are no steps or other threads */
	size_t thread_count; /* of those that ran */
	size_t later_pauses; /* the thread's gaps, with tracing off, that began at the failure or after it */

	ending_frames stack;                /* innermost first */
	const struct ending_frame *culprit; /* in `stack`, or NULL; see find_culprit() */
	size_t frames_from_signal;          /* how many of `stack` come from the signal's address, not the trace */
	size_t omitted_frames;              /* from the middle of `stack`, before the index `omitted_at` */
	size_t omitted_at;
	history_steps calls; /* oldest first, without the runtime libraries' own */
	history_steps lines;
	struct origin origin;
	VEC(uint64_t) registers;          /* by enum x86_register; empty unless the report has read a core */
	VEC(struct ending_thread) others; /* those that have not ended, and then the rest; the most recent first */
	VEC(struct ending_panic) panics;  /* oldest first, caught or not */
	size_t omitted_panics;            /* from their middle */
	thread_states still;              /* only when it may have hung: after a timeout, or in a snapshot on request */
};

static inline bool ending_is_failure(const struct ending *ending)
{
	return ending->cause != CAUSE_NONE;
}

/* Decodes the current trace, as its main pass or as an extra one, and keeps up to `steps` calls and lines. */
int ending_find(struct ending *ret, struct decoder *decoder, size_t steps, bool is_extra_pass);
void ending_free(struct ending *ending);
