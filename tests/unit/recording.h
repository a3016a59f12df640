/* SPDX-License-Identifier: MIT */
/* Writes a small trace record by record, for tests of what reads one. It is "trace" in the scratch folder. */
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "ptdecode/input/trace.h"
#include "tests/unit/scratch.h"
#include "tracefile/writer.h"

struct test_recording {
	int fd;
	struct trace_writer *writer;
};

static inline void put_records(struct test_recording *recording, struct trace_records *records)
{
	assert_int_equal(trace_writer_records(recording->writer, records->bytes.items, records->bytes.count, NULL), 0);
	trace_records_free(records);
}

static inline void put_private(struct test_recording *recording, enum trace_record_kind kind, const void *body,
			       size_t size, const char *tail)
{
	struct trace_records records = { 0 };
	assert_int_equal(trace_records_add_private(&records, kind, body, size, tail, tail ? strlen(tail) + 1 : 0), 0);
	put_records(recording, &records);
}

/* A record of the kernel's, written on CPU 0 by the main thread of `pid`. */
static inline void put_sideband(struct test_recording *recording, const void *body, size_t size, const char *name,
				uint32_t pid, uint64_t time)
{
	struct trace_records records = { 0 };
	struct trace_sample_id id = { .pid = pid, .tid = pid, .time = time, .id = 1 };
	assert_int_equal(trace_records_add_sideband(&records, body, size, name, &id), 0);
	put_records(recording, &records);
}

static inline void put_exec(struct test_recording *recording, uint32_t pid, uint64_t time, const char *name)
{
	struct perf_record_comm comm = { { PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, 0 }, pid, pid };
	put_sideband(recording, &comm, sizeof(comm), name, pid, time);
}

/* PERF_RECORD_FORK or PERF_RECORD_EXIT. */
static inline void put_task(struct test_recording *recording, uint32_t type, uint32_t pid, uint32_t parent,
			    uint64_t time)
{
	struct perf_record_task task = { { type, 0, 0 }, pid, parent, pid, parent, time };
	put_sideband(recording, &task, sizeof(task), NULL, pid, time);
}

/* Bytes of CPU 0's ring. */
static inline void put_piece(struct test_recording *recording, uint64_t position, const char *text)
{
	struct trace_piece piece = { .tid = -1, .position = position, .parts = { { (char *)text, strlen(text) } } };
	assert_int_equal(trace_writer_piece(recording->writer, &piece, NULL), 0);
}

/* A trace of Intel PT with time, context switches and a ring for each CPU. */
static inline struct test_recording start_recording(void)
{
	enum {
		PMU_TYPE = 8,
		TSC_BIT = 1 << 10,
	};
	struct trace_setup setup = { .events = { { .type = PMU_TYPE,
						   .config = TSC_BIT,
						   .sample_type = TRACE_SAMPLE_TYPE,
						   .sample_id_all = true,
						   .exclude_kernel = true } },
				     .event_count = 1,
				     .has_pt = true,
				     .pt_info = { [PERF_PT_PMU_TYPE] = PMU_TYPE,
						  [PERF_PT_TIME_MULT] = 1,
						  [PERF_PT_CAP_USER_TIME_ZERO] = 1,
						  [PERF_PT_TSC_BIT] = TSC_BIT,
						  [PERF_PT_HAVE_SCHED_SWITCH] = 2,
						  [PERF_PT_PER_CPU_MMAPS] = 1 } };
	struct test_recording recording = { .fd = open(in_scratch("trace").text, O_WRONLY | O_CREAT | O_CLOEXEC,
						       0600) };
	assert_int_equal(trace_writer_open(recording.fd, TRACE_LAYOUT_FILE, &setup, &recording.writer, NULL), 0);
	struct trace_record_info info = { .major = TRACE_VERSION_MAJOR };
	put_private(&recording, TRACE_RECORD_INFO, &info, sizeof(info), NULL);
	return recording;
}

static inline void finish_recording(struct test_recording *recording)
{
	assert_int_equal(trace_writer_finish(recording->writer, NULL), 0);
	trace_writer_free(recording->writer);
	close(recording->fd);
}

static inline struct trace *open_recording(void)
{
	struct trace *trace = NULL;
	assert_int_equal(trace_open(in_scratch("trace").text, 1, &trace, NULL), 0);
	return trace;
}
