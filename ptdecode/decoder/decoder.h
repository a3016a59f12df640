/* SPDX-License-Identifier: MIT */
/*
 * What every analysis decodes through. It opens traces one after another over one image store, finds the load address
 * of files that came without one, reads Intel PT or samples as the trace has them, logs the gaps and adds up the
 * totals.
 */
#pragma once

#include "base/error.h"
#include "ptdecode/calls/select.h"
#include "ptdecode/decoder/gap_log.h"
#include "ptdecode/decoder/run_index.h"
#include "ptdecode/image/store.h"
#include "ptdecode/input/facts.h"

struct decoder_input {
	char *path;
	bool raw; /* bare PT bytes, so the path may end in a byte range */
};

struct decoder_options {
	VEC(struct decoder_input) inputs;
	struct flow_options flow;
	struct call_selection calls; /* for the functions in selection.h */
};

/* Any may be NULL. A negative errno from one stops the decoder, which returns it. */
struct decoder_callbacks {
	void *context;
	/* A sentence for the user about something that is no failure. It lives for the call. */
	void (*notice)(void *context, const char *text);
	/* A trace has become the current one, and nothing of it is decoded yet: its PT setup may still be changed. */
	int (*trace_opened)(void *context);
	/* Around each pass over a trace, and now and then within it. `total_bytes` is 0 when it is not known. */
	void (*pass_started)(void *context);
	int (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
	void (*pass_ended)(void *context);
	/* After each array of blocks or calls that a sink was given, so that a failed write soon ends a listing. */
	int (*delivered)(void *context);
};

/* Its users read all of this. They write only `error`, and add files to `store` before the first trace is opened. */
struct decoder {
	const struct decoder_options *options;
	struct decoder_callbacks callbacks;
	struct image_store *store;
	struct ptbuf_error error; /* describes any failure but -ENOMEM */

	struct trace *trace; /* the current one */
	struct spaces *spaces;
	size_t traces_opened;
	size_t warnings_given;       /* of the current trace */
	struct flow_summary summary; /* of the current trace */
	struct run_index index;      /* of the current trace: see decoder_index_runs() */

	struct go_history *go_history; /* of the current trace, once decoder_new_stacks() has looked */
	bool looked_for_go;

	struct flow_summary totals; /* of all traces so far */
	struct gap_log gaps;
	bool damaged; /* a trace that has been closed was damaged */
};

/* `options` must outlive the decoder. Call decoder_free() whatever this returns. */
int decoder_init(struct decoder *decoder, const struct decoder_options *options,
		 const struct decoder_callbacks *callbacks);
void decoder_free(struct decoder *decoder);

/* Closes the current trace and opens the next: 1 when there was one, 0 after the last, which then stays open. */
int decoder_next_trace(struct decoder *decoder);

/*
 * The main pass over the current trace, whose gaps and totals are kept: call it once for each trace. NULL `options`
 * stands for the decoder's own.
 */
int decoder_decode(struct decoder *decoder, const struct flow_options *options, const struct flow_sink *sink);

/* A further pass, before or after the main one, which leaves the gaps and totals alone. */
int decoder_extra_pass(struct decoder *decoder, const struct flow_options *options, const struct flow_sink *sink);

/*
 * stacks_new() for the current trace. For a Go program, the first call makes a pass to see which goroutine ran when.
 * Not to be called during a pass.
 */
struct stacks *decoder_new_stacks(struct decoder *decoder, const struct call_observer *observer);

/* Gives the notices that the current trace and the image store have gathered so far. */
void decoder_give_notices(struct decoder *decoder);

/* Closes the last trace, and gives the notices that are left. */
void decoder_finish(struct decoder *decoder);

/* Fails, saying that `purpose` needs it, when the current trace has no time. */
int decoder_need_time(struct decoder *decoder, const char *purpose);

/* Whether the current trace has timing packets between those at PSBs and system calls. */
bool decoder_has_fine_time(const struct decoder *decoder);

static inline bool decoder_is_sampled(const struct decoder *decoder)
{
	return decoder->trace && trace_facts(decoder->trace)->sampled;
}

/* Formats a sentence for the `notice` callback. This is how an analysis speaks to the user. */
void decoder_notify(const struct decoder *decoder, const char *format, ...) PRINTF_LIKE(2, 3);
