/* SPDX-License-Identifier: MIT */
/* A stream from one PSB to the next: the unit that an engine decodes, with no knowledge of any other. */
#pragma once

#include <string.h>

#include "ptdecode/flow/flow.h"
#include "ptdecode/flow/packet/clock.h"
#include "ptdecode/flow/packet/cpu_record.h"

/* Far above the 64 KiB that CPUs put between PSBs. What a longer segment holds past this is a gap. */
#define MAX_SEGMENT_SIZE (16U << 20)

/* So many bytes after a segment may be read. They start with a PSB. */
#define SEGMENT_TAIL_SIZE ((size_t)2 * PSB_SIZE)

struct segment {
	/* From its PSB on, and then SEGMENT_TAIL_SIZE more; or empty when it only carries a gap. */
	const uint8_t *bytes;
	size_t size;
	uint8_t *copy;                   /* owns `bytes` when they could not be used where they lie */
	struct cpu_records *cpu_records; /* what was taken out of the bytes, or NULL; owned when `copy` is set */

	const struct trace_stream *stream;
	const struct trace_thread *thread; /* for a gap that is one thread's, whichever had the stream; else NULL */
	size_t stream_index;
	uint64_t offset; /* in the stream */
	uint64_t index;  /* in the order of decoding */
	uint64_t reference_tsc;
	uint64_t time_offset;
	uint64_t time;     /* at its PSB; never before that of the stream's segment before */
	uint64_t end_time; /* at the next one, or UINT64_MAX */

	/*
	 * The range of the stream's chunks that start inside it or right at its end, and the offset in the segment of
	 * the first. Tracing may have been switched off before any of them.
	 */
	size_t first_chunk;
	size_t end_chunk;
	size_t first_chunk_offset;

	bool has_end_ip; /* the next PSB says where the flow is; without that, it ends with the last packet */
	uint64_t end_ip;

	bool oldest;      /* a snapshot starts with it */
	bool provisional; /* a live stream's last: it will come again, longer */
	bool clock_was_reset;
	bool has_gap;
	struct flow_gap gap; /* after it */
};

/* A clock for the segment's packets. */
static inline struct clock segment_clock(const struct segment *segment, const struct trace_pt_setup *setup, bool fine)
{
	return (struct clock){ .setup = setup,
			       .reference_tsc = segment->reference_tsc,
			       .time_offset = segment->time_offset,
			       .fine = fine };
}

/* Writes the SEGMENT_TAIL_SIZE bytes that follow a copy. */
static inline void segment_write_tail(uint8_t *end)
{
	memcpy(end, psb_pattern, PSB_SIZE);
	memset(end + PSB_SIZE, 0, SEGMENT_TAIL_SIZE - PSB_SIZE);
}

/* Frees the segment's copy and CPU records, if it owns them. */
void segment_release(struct segment *segment);

/* What the packets from a PSB to its PSBEND say. */
struct psb_header {
	bool tracing;
	uint64_t ip;
	uint8_t address_bits; /* 64 when it does not say */
	bool has_mode;
	bool in_transaction;
	bool in_guest;
	bool ends_overflow; /* by a FUP after the PSBEND, which counts as part of the header */
};

/*
 * Reads from a PSB through its PSBEND, feeding the clock. PACKET_INVALID when something else cuts the header short, as
 * an overflow can; `ret` then holds what came before.
 */
enum packet_status psb_header_read(struct packet_reader *reader, struct clock *clock, struct psb_header *ret);
