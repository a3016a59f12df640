/* SPDX-License-Identifier: MIT */
/* Turns a sampled trace, ours or perf's, into stacks: what ptdecode/flow does for a trace of Intel PT. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/input/samples.h"

/* The name of the event whose samples are decoded, which is the first that has any. NULL for a trace of Intel PT. */
const char *samples_event(const struct trace *trace);

/* How many samples are of other events, and so are not decoded. */
uint64_t samples_left_out(const struct trace *trace);

/* Lives for the callback that shows it. */
struct sample {
	const struct trace_thread *thread;
	const struct space *space;
	uint64_t time;
	/*
	 * Innermost first: where the thread was, which may be in no mapping, and then return addresses, each of which
	 * is just after mapped code. It ends where the frame pointers did, which may be short of the thread's start.
	 */
	const uint64_t *chain;
	size_t depth; /* 1 or more */
};

/* Callbacks return as a flow_sink's do. Either may be NULL. */
struct sample_sink {
	void *context;
	int (*sample)(void *context, const struct sample *sample);
	/* A full ring, a pause, damage, or with TRACE_BREAK_OVERWRITTEN the start of a snapshot, which is no loss. */
	int (*lost)(void *context, const struct trace_sample_loss *loss);
};

/*
 * Reads a live trace to its end, then shows the samples and losses in order of time. Of `options` it heeds `tid`,
 * `from_time` and `to_time`. May be called again on the same trace.
 */
int samples_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		   const struct sample_sink *sink, struct ptbuf_error *error);
