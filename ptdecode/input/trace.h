/* SPDX-License-Identifier: MIT */
/*
 * One input, whatever its layout: ours, perf's (file or pipe) or raw PT bytes.
 *
 * A trace is a set of streams, one for each ring, and the sideband that says who ran when. Times are nanoseconds on
 * perf's clock, and 0 where there is none. Only trace_read_more() changes a trace; between two calls of it, any number
 * of threads may read one. Pointers to trace bytes, streams and threads stay valid until trace_close().
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/vec.h"

enum {
	TRACE_MAX_ADDRESS_RANGES = 4
};

/* How the CPU was set up: what it takes to give packets their meaning. Zero stands for unknown. */
struct trace_pt_setup {
	uint16_t cpu_family;
	uint8_t cpu_model;
	uint8_t cpu_stepping;

	bool has_time; /* TSC packets are present and comparable with the sideband's times */
	uint16_t time_shift;
	uint32_t time_mult;
	uint64_t time_zero; /* ns = time_zero + (tsc * time_mult >> time_shift) */

	uint32_t tsc_ctc_numerator;   /* CPUID 0x15 EBX */
	uint32_t tsc_ctc_denominator; /* CPUID 0x15 EAX */
	uint8_t mtc_period;
	uint8_t max_nonturbo_ratio;
	bool has_mtc;
	bool has_cyc;
	bool traces_kernel;
	bool never_defers_tips; /* a CPU may write a TIP after the bits of later branches; software does not */

	/* From the command line. They take the place of the filters that the trace describes: see filters.h. */
	struct trace_address_range {
		uint8_t kind; /* as in IA32_RTIT_CTL: 0 unused, 1 filter, 2 stop */
		uint64_t first;
		uint64_t last;
	} address_ranges[TRACE_MAX_ADDRESS_RANGES];
};

/* Why a chunk does not continue the one before it. */
enum trace_break {
	TRACE_CONTINUES,
	TRACE_BREAK_OVERWRITTEN, /* a snapshot starts here: older trace is gone by design, which is no loss */
	TRACE_BREAK_RING_FULL,
	TRACE_BREAK_TRACING_OFF, /* for a flush, a snapshot or a pause */
	TRACE_BREAK_PARTIAL,     /* the CPU could not trace for a while, as under VMX */
	TRACE_BREAK_SLOW_READER, /* a live stream's reader fell behind */
	TRACE_BREAK_NO_RING,     /* the thread ran, but had nowhere to write its trace */
	TRACE_BREAK_DAMAGE,      /* a checksum failed or a record made no sense */
	TRACE_BREAK_TRUNCATED,   /* the file ends early */
};

/*
 * PT bytes as they lie in the input. A packet may straddle two chunks, so the padding that perf adds to a record is
 * not part of one. Overlap between snapshots is already removed. A loss with no trace after it is an empty chunk.
 */
struct trace_chunk {
	const uint8_t *bytes;
	size_t size;
	uint64_t reference_tsc; /* a full TSC near the chunk, to complete the 56 bits in TSC packets; or 0 */
	uint64_t time_offset;   /* to add to time_zero, modulo 2^64: a suspend moves it */
	enum trace_break before;
	uint64_t lost_bytes; /* at the break; 0 when unknown */
	uint64_t lost_ns;    /* at the break; 0 when unknown */
};

struct trace_stream {
	int32_t cpu;          /* -1 for a thread's ring, and for raw bytes */
	int32_t tid;          /* -1 for a CPU's ring, and for raw bytes */
	uint64_t known_since; /* the sideband of older trace is gone, so that is not to be decoded; or 0 */
	VEC(struct trace_chunk) chunks;
};

/* One thread, from its start to its exit. It stays the same across exec, and a reused tid is a new thread. */
struct trace_thread {
	uint32_t index;     /* dense from 0, for tables beside the trace */
	int32_t pid;        /* -1 when unknown */
	int32_t tid;        /* -1 when unknown */
	uint32_t process;   /* unique where pids are reused; 0 when unknown */
	const char *comm;   /* its last name, printable, never NULL */
	uint64_t exit_time; /* 0 while it lives */
};

struct trace;

/*
 * Opens `path`, or standard input for "-". A regular file is read whole, on up to `jobs` threads; a pipe, as far as its
 * first batch.
 */
int trace_open(const char *path, unsigned jobs, struct trace **ret, struct ptbuf_error *error);

/* Opens --pt's FILE[:FROM[-TO]] as raw PT bytes. */
int trace_open_raw(const char *argument, struct trace **ret, struct ptbuf_error *error);

void trace_close(struct trace *trace);
DEFINE_CLEANUP(struct trace *, trace_close)

/* Waits for a live stream's next batch, which appends chunks and sideband. 1 when there was one, 0 at the end. */
int trace_read_more(struct trace *trace, struct ptbuf_error *error);

/* Whether everything has been read, so that trace_read_more() would add nothing. */
bool trace_is_complete(const struct trace *trace);

/* Writable, so that the command line can override it before decoding starts. */
struct trace_pt_setup *trace_pt_setup(struct trace *trace);

size_t trace_stream_count(const struct trace *trace);
const struct trace_stream *trace_stream(const struct trace *trace, size_t index);

size_t trace_thread_count(const struct trace *trace);
const struct trace_thread *trace_thread(const struct trace *trace, size_t index);

/* A thread comes to a CPU, or leaves it. */
struct trace_switch {
	uint64_t time;
	const struct trace_thread *thread;
	int32_t cpu;
	bool leaves;
};

/* In time order. Only a snapshot's are kept. */
size_t trace_switch_count(const struct trace *trace);
const struct trace_switch *trace_switch(const struct trace *trace, size_t index);

/*
 * The thread that was writing to `stream`, which is trace_stream()'s own pointer, at `time`.
 * Never NULL, since an unknown thread has an entry too. After a switch-out it is the next thread to come in.
 * `ret_until` gets the first later time at which the answer may differ, or UINT64_MAX.
 */
const struct trace_thread *trace_thread_at(const struct trace *trace, const struct trace_stream *stream, uint64_t time,
					   uint64_t *ret_until);

/*
 * The flow shows a switch away from `thread`, and the packets' time, which may lag, is `time`. Returns a time at which
 * trace_thread_at() gives the next thread. `running_since` is when the flow last showed a thread come in, or 0.
 */
uint64_t trace_switch_time(const struct trace_stream *stream, uint64_t time, const struct trace_thread *thread,
			   uint64_t running_since);
