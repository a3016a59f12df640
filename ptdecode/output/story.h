/* SPDX-License-Identifier: MIT */
/*
 * How a trace ends: who is to blame, on what stack, after which calls and lines.
 *
 * A story ends where the program went wrong, not where it died: at the first fault, even if a handler ran afterwards,
 * or on entry to abort, a failed assert, an uncaught throw or exit. Its text lives as long as the trace.
 */
#pragma once

#include "ptdecode/calls/stack.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/output/job.h"

enum {
	STORY_STACK_ENDS = 512 /* how many frames are kept at each end of a very deep stack */
};

struct story_frame {
	const char *name;
	const struct function *function; /* NULL for unknown code and unknown callers */
	uint64_t address;                /* of the instruction, or the return address; 0 when unknown */
	struct source_frame source;      /* `path` is NULL when there is no line */
	bool inlined;
	bool guessed;
	bool is_handler;
};

/* A call or a source line. A loop is its steps once; the last of them has the count. */
struct story_step {
	const struct function *function;
	struct source_frame source; /* for a line */
	int32_t depth;              /* for a call */
	uint32_t loop_steps;        /* on a loop's last step, how many it has; else 0 */
	uint64_t repeats;
	bool repeats_at_least; /* the loop was already running where the history begins */
};

typedef VEC(struct story_step) story_steps;

struct story_thread {
	const struct trace_thread *thread;
	struct story_frame place; /* its innermost frame outside the runtime libraries */
	const char *waiting_in;   /* the runtime function that that frame called, or NULL */
	uint64_t last_time;
	bool ended;                  /* before the story did */
	const struct trace_end *end; /* of its process, if that is another one and has ended */
};

struct story {
	const struct trace_end *end;       /* see subject_end() */
	const struct trace_thread *thread; /* whose story it is; NULL when nothing of it was decoded */
	const char *ended_by;              /* the function on whose entry it ends, or NULL */
	const char *handler;               /* the signal handler that ran after the fault, or NULL */
	bool panicked;                     /* and exited for it, so there is a culprit but no crash */
	bool ends_in_gap;
	bool ends_untraced; /* in code outside the address filters */
	bool is_snapshot;   /* older history was overwritten */
	bool is_sampled;    /* so the stack is only the place of the signal, and there are no steps or other threads */
	size_t thread_count;

	VEC(struct story_frame) stack;     /* innermost first */
	const struct story_frame *culprit; /* in `stack`, or NULL */
	size_t frames_from_signal;         /* the first of `stack`, when only the signal's address tells of them */
	size_t omitted_frames;             /* from the middle of `stack`, before the index `omitted_at` */
	size_t omitted_at;
	story_steps calls; /* oldest first, without the runtime libraries' own */
	story_steps lines;
	VEC(struct story_thread) others; /* those that have not ended, and then the rest; the most recent first */
};

static inline bool story_has_blame(const struct story *story)
{
	return story->panicked || (story->end && story->end->crashed);
}

/* Decodes the current trace, for the record or as an extra pass, and keeps up to `steps` calls and lines. */
int story_tell(struct story *ret, struct job *job, size_t steps, bool is_extra_pass);
void story_free(struct story *story);

/* Adds `crash`, `stack`, `last_calls`, `last_lines` and the like. */
void story_to_json(const struct story *story, struct json_object *document);

/* "SIGSEGV" */
struct short_text signal_name(int signal);
