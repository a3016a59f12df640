/* SPDX-License-Identifier: MIT */
/*
 * What a trace holds beside PT bytes and sideband: its events, their samples, and records for others to read. The
 * trace bytes in a sample (PERF_SAMPLE_AUX) are not here: they are chunks of a stream, each like a small snapshot.
 * trace_read_more() adds to all of these, and moves them.
 */
#pragma once

#include <linux/perf_event.h>

#include "ptdecode/input/cursor.h"
#include "ptdecode/input/trace.h"

size_t trace_event_count(const struct trace *trace);
const struct perf_event_attr *trace_event(const struct trace *trace, size_t index);

/* The index of the event with this sample id, or -1. */
int trace_event_by_id(const struct trace *trace, uint64_t id);

struct trace_sample {
	uint64_t time;
	uint64_t ip;
	uint64_t period;                   /* the event's fixed period, or 1, when the sample has none */
	const struct trace_thread *thread; /* never NULL */
	/* 64-bit words as perf_event_open(2) has them: innermost first, with PERF_CONTEXT_* marks between. */
	const uint8_t *callchain;
	uint32_t callchain_length;
	int32_t cpu;    /* -1 when unknown */
	uint16_t event; /* for trace_event() */
	bool in_kernel;
};

static inline uint64_t trace_sample_frame(const struct trace_sample *sample, size_t index)
{
	uint64_t word;
	memcpy(&word, sample->callchain + index * sizeof(word), sizeof(word));
	return word;
}

/* In time order within each batch. */
size_t trace_sample_count(const struct trace *trace);
const struct trace_sample *trace_sample(const struct trace *trace, size_t index);

/* A stretch of a sampled trace that lacks samples. */
struct trace_sample_loss {
	uint64_t time;
	uint64_t duration; /* 0 when unknown */
	uint64_t count;    /* of samples; 0 when unknown */
	enum trace_break cause;
};

/* In the file's order. */
size_t trace_sample_loss_count(const struct trace *trace);
const struct trace_sample_loss *trace_sample_loss(const struct trace *trace, size_t index);

/* A private record of a kind that ptdecode/input has no use for. */
struct trace_extra_record {
	unsigned kind;
	struct cursor body;
	struct cursor tail;
};

/* In the file's order. */
size_t trace_extra_record_count(const struct trace *trace);
const struct trace_extra_record *trace_extra_record(const struct trace *trace, size_t index);
