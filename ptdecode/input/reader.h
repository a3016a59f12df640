/* SPDX-License-Identifier: MIT */
/* Private to ptdecode/input: a trace as its readers build it. Those that take no `error` fail only with -ENOMEM. */
#pragma once

#include <uthash.h>
#include <zstd.h>

#include "ptdecode/input/facts.h"
#include "ptdecode/input/limits.h"
#include "ptdecode/input/samples.h"
#include "ptdecode/input/sideband.h"

/* From `since` on, this thread writes to a ring. */
struct turn {
	uint64_t since;
	const struct trace_thread *thread;
};

/* Who ran on one CPU, or which lives one tid has had. */
struct timeline {
	int32_t key;
	VEC(struct turn) turns;
	uint64_t last_switch;
	bool idle; /* the last turn ended at `last_switch` */
	UT_hash_handle hh;
};

struct thread {
	struct trace_thread public;
	bool forked;
	bool exited;
};

/* A ring's trace breaks before the byte at `position`. */
struct loss {
	uint64_t position;
	enum trace_break cause;
	uint64_t bytes;
	uint64_t ns;
};

struct stream {
	struct trace_stream public;
	struct stream_key {
		uint32_t ring;
		int32_t cpu;
		int32_t tid;
	} key;
	bool started;
	uint64_t next_position;
	VEC(struct loss) losses;
	size_t losses_done;
	struct cursor last_snapshot;
	const struct timeline *timeline;
	UT_hash_handle hh;
};

/* Sideband arrives ring by ring, so it waits here to be put in time order. */
struct pending_event {
	enum pending_kind {
		PENDING_SWITCH_IN,
		PENDING_SWITCH_OUT,
		PENDING_FORK,
		PENDING_EXIT,
		PENDING_RENAME,
		PENDING_EXEC,
		PENDING_CODE,
		PENDING_SAMPLE,
	} kind;
	int32_t pid, tid, cpu;
	uint64_t time;
	size_t order;
	union {
		struct {
			int32_t pid, tid;
			bool shares_code; /* false when perf made the record up for a process that it found running */
		} parent;
		const char *comm;
		size_t change; /* in `pending_changes` */
		size_t sample; /* in `samples` */
	};
};

/* An entry of a table from the file's own numbers to indices. */
struct id_entry {
	uint64_t id;
	int index;
	UT_hash_handle hh;
};

struct named_copy {
	uint32_t order; /* among all of the trace's names, from 1 */
	uint32_t file;
	uint64_t inode;
};

struct file_name {
	const char *path;
	struct build_id build_id;
	VEC(struct named_copy) recorded, packed;
	UT_hash_handle hh;
};

struct trace {
	struct input *input;
	const char *folder;
	struct trace_facts facts;
	struct trace_pt_setup setup;
	VEC(void *) owned;

	bool is_pipe_layout;
	uint64_t offset; /* of the next record */
	uint64_t limit;  /* where the header says that the records end */
	bool complete;
	bool recording_began; /* a record has come that is not one of --pack's */
	bool has_pt;
	bool has_cpu_rings;
	bool has_end_mark;
	bool round_ended;
	bool has_overlapping_snapshots;
	bool has_switches;
	bool lost_sideband;
	uint64_t damaged_bytes;
	uint64_t damaged_places;
	uint32_t events_crc32c; /* of the header's events */
	uint64_t header_bytes;  /* of the file layout; 0 once its events have been found wrong */
	uint64_t kept_records;
	bool damage_shown; /* as a break in some stream */
	ZSTD_DStream *unpacker;
	VEC(uint8_t) unpacked;
	uint64_t packed_bytes, unpacked_bytes;

	VEC(struct perf_event_attr) events;
	struct id_entry *event_ids;
	struct id_entry *hw_ids;
	bool sample_types_differ;
	VEC(struct trace_sample) samples;
	size_t samples_settled;
	VEC(struct trace_sample_loss) sample_losses;
	VEC(struct trace_extra_record) extra_records;

	VEC(struct stream *) streams;
	struct stream *streams_by_key;

	VEC(struct pending_event) pending;
	VEC(struct code_change) pending_changes;
	VEC(struct code_change) changes;
	VEC(struct thread *) threads;
	struct timeline *cpus;
	struct timeline *tids;
	uint32_t last_process;

	VEC(struct embedded_file) files;
	struct id_entry *file_ids;
	struct file_name *names;
	uint32_t embedded_names;
};

/* trace.c. These hand memory to the trace; NULL when it ran out. */
void *trace_own(struct trace *trace, void *memory);
const char *trace_printable(struct trace *trace, const char *text);
int trace_warn(struct trace *trace, const char *format, ...) PRINTF_LIKE(2, 3);
int trace_add_command_word(struct trace *trace, const char *word);
int id_table_set(struct trace *trace, struct id_entry **table, uint64_t id, int index);
int id_table_find(const struct id_entry *table, uint64_t id); /* -1 when it is not there */
/* Refuses a trace that has outgrown one of limits.h. */
int trace_check_limits(const struct trace *trace, struct ptbuf_error *error);

/* embedded.c */
struct file_name *embedded_file_name(struct trace *trace, const char *path); /* NULL when memory ran out */
int embedded_read_record(struct trace *trace, unsigned kind, struct cursor body, struct cursor tail);
void embedded_free(struct trace *trace);

/* samples.c */
int samples_read(struct trace *trace, struct perf_event_header header, struct cursor body);
int samples_add_loss(struct trace *trace, struct trace_sample_loss loss);
void samples_settle(struct trace *trace);

/* perf_file.c */
bool perf_file_is_recognised(struct cursor start);
int perf_file_open(struct trace *trace, struct ptbuf_error *error);
int perf_file_read_batch(struct trace *trace, struct ptbuf_error *error);

/* perf_header.c */
int perf_read_attr(struct trace *trace, struct cursor bytes, struct cursor ids);
int perf_read_feature(struct trace *trace, uint64_t feature, struct cursor bytes);
int perf_read_build_id(struct trace *trace, struct cursor record);
void perf_read_auxtrace_info(struct trace *trace, struct cursor record);

/* perf_records.c and private_records.c. `record` includes its header and all that follows it. */
int perf_read_record(struct trace *trace, struct cursor record, struct ptbuf_error *error);
int private_read_record(struct trace *trace, struct cursor record, struct ptbuf_error *error);
/* The kind of a private record, or 0 for any other. */
unsigned private_record_split(struct cursor record, struct cursor *ret_body, struct cursor *ret_tail);

/* streams.c */
int streams_add_piece(struct trace *trace, const struct perf_record_auxtrace *record, struct cursor bytes);
int streams_add_sample(struct trace *trace, const struct pending_event *sample, struct cursor bytes);
int streams_add_loss(struct trace *trace, struct stream_key key, struct loss loss);
int streams_finish(struct trace *trace, bool truncated);
void streams_free(struct trace *trace);

/* threads.c */
int threads_queue(struct trace *trace, struct pending_event event);
int threads_queue_code(struct trace *trace, int32_t tid, const struct code_change *change);
int threads_settle(struct trace *trace, struct ptbuf_error *error);
void threads_free(struct trace *trace);
