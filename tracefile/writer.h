/* SPDX-License-Identifier: MIT */
/*
 * Writes a trace. Calls block, and one thread at a time may make them. Records are gathered in memory and checksummed;
 * after each flush the file is a valid perf.data. The first failure sticks: later calls return it and write nothing.
 */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "base/cleanup.h"
#include "base/ptbuf_error.h"
#include "base/vec.h"
#include "tracefile/format.h"

enum {
	TRACE_MAX_EVENTS = 4
};

/* What perf must know before the first record. */
struct trace_setup {
	/*
	 * Event i has the id i + 1. The first is the one that traces, and all sideband is attributed to it, so it has
	 * the mmap2, comm, task and context_switch bits of whichever events really made that.
	 */
	struct perf_event_attr events[TRACE_MAX_EVENTS];
	size_t event_count;
	uint32_t sampled_cpus; /* the last event takes AUX samples on CPUs below this, at most CPU_SETSIZE; or 0 */
	bool has_pt;
	uint64_t pt_info[PERF_PT_INFO_WORDS]; /* with PERF_PT_FILTER_STR_LEN 0 */
};

/* The id of an AUX sample. perf learns which ring a sample is from by its id alone. */
static inline uint64_t trace_aux_sample_id(uint32_t cpu)
{
	return TRACE_MAX_EVENTS + 1 + cpu;
}

/*
 * Bytes from one ring, which become one AUXTRACE record. Padding follows them, so they must end between two packets,
 * be a multiple of 8 long, or have a loss after them. Without `has_pt` they are whole records, written as they are.
 */
struct trace_piece {
	uint32_t ring; /* small, and never used for two threads or CPUs in one trace */
	int32_t tid;   /* -1 for a CPU's ring */
	int32_t cpu;   /* -1 for a thread's ring */
	uint64_t position;
	uint64_t reference_tsc;
	struct iovec parts[2]; /* the second is for bytes that wrap round the ring's end */
	uint32_t crc32c;       /* of the bytes, or 0 for the writer to work it out */
};

static inline size_t trace_piece_size(const struct trace_piece *piece)
{
	return piece->parts[0].iov_len + piece->parts[1].iov_len;
}

/* Whole records, one after another. */
struct trace_records {
	VEC(uint8_t) bytes;
};

/* These append one record and return 0, -ENOMEM, or -E2BIG when it would pass TRACE_RECORD_MAX. */
int trace_records_add(struct trace_records *records, const struct perf_event_header *record);
int trace_records_add_private(struct trace_records *records, enum trace_record_kind kind, const void *body,
			      size_t body_size, const void *tail, size_t tail_size);
/* `body` starts with a perf_event_header, whose size is filled in. `name` may be NULL. */
int trace_records_add_sideband(struct trace_records *records, const void *body, size_t body_size, const char *name,
			       const struct trace_sample_id *id);

static inline void trace_records_free(struct trace_records *records)
{
	VEC_FREE(&records->bytes);
}

enum trace_layout {
	TRACE_LAYOUT_FILE, /* needs an empty regular file that was not opened for appending */
	TRACE_LAYOUT_PIPE,
};

/* The file layout where `fd` allows it. */
enum trace_layout trace_layout_for(int fd);

struct trace_writer;

/* Writes the headers; an INFO record should come next. `fd` stays the caller's. */
int trace_writer_open(int fd, enum trace_layout layout, const struct trace_setup *setup, struct trace_writer **ret,
		      struct ptbuf_error *error);
void trace_writer_free(struct trace_writer *writer);
DEFINE_CLEANUP(struct trace_writer *, trace_writer_free)

/* Whole records, none of them AUXTRACE. */
int trace_writer_records(struct trace_writer *writer, const void *records, size_t size, struct ptbuf_error *error);

/* Writes straight from the piece's memory, and flushes. */
int trace_writer_piece(struct trace_writer *writer, const struct trace_piece *piece, struct ptbuf_error *error);

/* Promises the reader of a pipe that it has all sideband and every ring's trace up to now, and flushes. */
int trace_writer_end_round(struct trace_writer *writer, struct ptbuf_error *error);

int trace_writer_flush(struct trace_writer *writer, struct ptbuf_error *error);

/* Adds the end mark and perf's index. */
int trace_writer_finish(struct trace_writer *writer, struct ptbuf_error *error);

/* Bytes written so far. */
uint64_t trace_writer_size(const struct trace_writer *writer);
