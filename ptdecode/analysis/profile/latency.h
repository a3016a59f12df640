/* SPDX-License-Identifier: MIT */
/* How long each function's calls took, from entry to return, callees and waiting included. */
#pragma once

#include "ptdecode/analysis/profile/histogram.h"
#include "ptdecode/decoder/decoder.h"

struct latency_row {
	const struct function *function;
	uint64_t calls;
	uint64_t timed_calls; /* those seen from start to end, with no gap */
	uint64_t instructions;
	uint64_t total_ns;
	uint64_t min_ns;
	uint64_t max_ns;
	uint64_t worst_time; /* when the slowest call began */
	int32_t worst_tid;
	histogram durations; /* in ns */
};

/* All zeroes is an empty one. */
struct latency {
	VEC(struct latency_row) rows; /* by function index while measuring; then the largest total first */
	bool coarse;                  /* some trace has no MTC or CYC packets */
	bool slowed;                  /* some trace is of a run that recording slowed down */
};

/* Decodes each trace that is left, and keeps the functions that have a timed call. Fails for a trace without time. */
int latency_measure(struct latency *latency, struct decoder *decoder);
void latency_free(struct latency *latency);

/* In ns, to the precision of the histogram. */
uint64_t latency_percentile(const struct latency_row *row, unsigned percent);
