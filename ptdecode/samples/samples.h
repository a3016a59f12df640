/* SPDX-License-Identifier: MIT */
/* Reads a sampled trace, ours or perf's: what ptdecode/flow does for a trace of Intel PT. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/input/samples.h"

#define SAMPLES_GAP_REASON "samples are missing"

/* The name of the event whose samples are decoded, which is the first that has any. NULL for a trace of Intel PT. */
const char *samples_event(const struct trace *trace);

/* How many samples are of other events, and so are not decoded. */
uint64_t samples_left_out(const struct trace *trace);

/* How many samples the kernel reported as lost. */
uint64_t samples_lost(const struct trace *trace);

/* The time that one sample stands for; a millisecond when the event does not say. */
uint64_t samples_interval(const struct trace *trace);

/* Valid only during the sink's `run` callback. */
struct decoded_sample {
	struct flow_run run;
	/*
	 * Innermost first: where the thread was, which may be in no mapping, and then return addresses, each of which
	 * is just after mapped code. It ends where the frame pointers did, which may be short of the thread's start.
	 */
	const uint64_t *chain;
	size_t depth; /* 0 in the run of a gap */
};

static inline const struct decoded_sample *sample_of(const struct flow_run *run)
{
	return (const struct decoded_sample *)run;
}

/*
 * As flow_decode(), with samples counted where that counts instructions. The sink gets runs in order of time, each the
 * `run` of a struct decoded_sample, and no events but gaps and FLOW_EVENT_OLDEST. A live trace is read to its end
 * first.
 */
int samples_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		   const struct flow_sink *sink, struct flow_summary *ret_summary, struct ptbuf_error *error);
