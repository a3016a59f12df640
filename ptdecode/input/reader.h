/* SPDX-License-Identifier: MIT */
/* Private to ptdecode/input: a trace as it is built from records. Functions without `error` fail only with -ENOMEM. */
#pragma once

#include <uthash.h>
#include <zstd.h>

#include "ptdecode/input/facts.h"
#include "ptdecode/input/limits.h"
#include "ptdecode/input/samples.h"
#include "ptdecode/input/sideband.h"

/* From `since` on, this thread writes to a ring. */
struct schedule_entry {
	uint64_t since;
	uint64_t arrival; /* the time of its switch-in */
	const struct trace_thread *thread;
};

/* Which thread ran on one CPU, or had one tid, at each time. `key` is that CPU or tid. */
struct schedule {
	int32_t key;
	VEC(struct schedule_entry) entries;
	uint64_t last_switch;
	bool idle; /* the last entry's thread left the CPU at `last_switch` */
	UT_hash_handle hh;
};

struct input_thread {
	struct trace_thread public;
	bool forked;
	bool exited;
};

/* A ring's trace breaks before the byte at `position`. */
struct stream_loss {
	uint64_t position;
	enum trace_break cause;
	uint64_t bytes;
	uint64_t ns;
	uint64_t time; /* 0 when unknown */
};

struct ring_stream {
	struct trace_stream public;
	struct stream_key {
		uint32_t ring;
		int32_t cpu;
		int32_t tid;
	} key;
	bool started;
	uint64_t next_position;
	VEC(struct stream_loss) losses;
	size_t losses_done;
	struct cursor last_snapshot;
	const struct schedule *schedule;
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
		PENDING_FILTER,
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
		const struct trace_record_filter *filter;
	};
};

/* The address ranges of one process, from each change on. */
struct filter_history {
	VEC(struct filter_version {
		uint64_t since;
		struct trace_address_range ranges[TRACE_MAX_ADDRESS_RANGES];
	})
	versions;
};

/* A filter of perf's on a part of a file. It applies wherever that is mapped. */
struct file_filter {
	struct trace_address_range range; /* in offsets */
	const char *path;
	const char *resolved; /* on this machine, or NULL */
	uint16_t index;
	bool was_mapped;
};

/* An entry of a hash table from an id in the file to an index in one of the trace's arrays. */
struct id_entry {
	uint64_t id;
	int index;
	UT_hash_handle hh;
};

/* One IMAGE_NAME record: it gives a path and an inode to the embedded file whose index is `file`. */
struct embedded_copy {
	uint32_t order; /* among the trace's IMAGE_NAME records, from 1 */
	uint32_t file;
	uint64_t inode;
};

/* All that is known about one path. The recorder embedded the `recorded` copies, and --pack the `packed` ones. */
struct file_name {
	const char *path;
	struct build_id build_id;
	VEC(struct embedded_copy) recorded, packed;
	UT_hash_handle hh;
};

struct trace {
	struct input *input;
	const char *folder;
	bool is_in_perf_folder;
	bool needs_parts;
	VEC(struct input *) parts; /* the other files of that folder that have records */
	const char *kcore_folder;
	struct trace_facts facts;
	struct trace_pt_setup setup;
	VEC(void *) owned;

	struct checksum_jobs *checksum_jobs; /* while a file is opened; may be NULL */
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
	uint64_t sections_end; /* of the file layout's feature sections, which follow the records */
	bool has_moved_clock;
	uint64_t time_offset;      /* for the next chunk */
	uint64_t untimed_switches; /* between two threads, and too quick for the timing packets */
	uint64_t damaged_bytes;
	uint64_t damaged_places;
	uint32_t events_crc32c; /* of the header's events */
	uint64_t header_bytes;  /* size of the file layout's header; 0 once reported as damaged */
	uint64_t kept_records;
	uint64_t kernel_patches;
	bool damage_shown; /* some stream has a TRACE_BREAK_DAMAGE */
	ZSTD_DStream *decompressor;
	VEC(uint8_t) decompressed;
	uint64_t compressed_bytes, decompressed_bytes;

	VEC(struct perf_event_attr) events;
	struct id_entry *event_ids;
	bool sample_types_differ;
	VEC(struct trace_sample) samples;
	size_t samples_sorted;
	VEC(struct trace_sample_loss) sample_losses;
	VEC(struct trace_extra_record) extra_records;

	VEC(struct ring_stream *) streams;
	struct ring_stream *streams_by_key;

	VEC(struct pending_event) pending;
	VEC(struct code_change) pending_changes;
	VEC(struct code_change) changes;
	VEC(struct input_thread *) threads;
	VEC(struct trace_switch) switches;
	struct schedule *cpus;
	struct schedule *tids;
	uint32_t last_process;

	VEC(struct filter_history) filters; /* by process */
	uint32_t last_filtered_process;
	VEC(struct file_filter) file_filters;

	VEC(struct trace_embedded_file) files;
	struct id_entry *file_ids;
	struct file_name *names;
	uint32_t embedded_names;
};

/* trace.c. The first two return memory that trace_close() frees, or NULL when it ran out. */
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

/* filters.c. TRACE_KERNEL_PROCESS stands for all processes. */
int filters_set(struct trace *trace, uint32_t process, const struct trace_record_filter *filter);
int filters_inherit(struct trace *trace, uint32_t child, uint32_t parent, uint64_t time);
int filters_follow_mapping(struct trace *trace, uint32_t process, const struct code_change *change);
int filters_read_perf_text(struct trace *trace, struct cursor text);
int filters_warn_of_unmapped(struct trace *trace);
void filters_free(struct trace *trace);

/* samples.c */
int samples_read(struct trace *trace, struct perf_event_header header, struct cursor body);
int samples_add_loss(struct trace *trace, struct trace_sample_loss loss);
void samples_sort_batch(struct trace *trace);

/* perf_file.c */
bool perf_file_is_recognised(struct cursor start);
int perf_file_open(struct trace *trace, struct ptbuf_error *error);
int perf_file_read_batch(struct trace *trace, struct ptbuf_error *error);

/* Takes in whole records, and leaves in `records` what follows the last. */
int perf_read_records(struct trace *trace, struct cursor *records, struct ptbuf_error *error);

/* perf_folder.c. Takes in what lies beside the trace's file. */
int perf_folder_read(struct trace *trace, struct ptbuf_error *error);

/* perf_header.c */
int perf_read_attr(struct trace *trace, struct cursor bytes, struct cursor ids);
int perf_read_feature(struct trace *trace, uint64_t feature, struct cursor bytes);
int perf_read_build_id(struct trace *trace, struct cursor record);
int perf_read_auxtrace_info(struct trace *trace, struct cursor record);
int perf_read_time_conversion(struct trace *trace, struct cursor body);

/* perf_records.c and private_records.c. `record` includes its header and all that follows it. */
int perf_read_record(struct trace *trace, struct cursor record, struct ptbuf_error *error);
int private_read_record(struct trace *trace, struct cursor record, struct ptbuf_error *error);
/* The kind of a private record, or 0 for any other. */
unsigned private_record_split(struct cursor record, struct cursor *ret_body, struct cursor *ret_tail);

/* streams.c */
int streams_add_piece(struct trace *trace, const struct perf_record_auxtrace *record, struct cursor bytes);
int streams_add_sample(struct trace *trace, const struct pending_event *sample, struct cursor bytes);
int streams_add_loss(struct trace *trace, struct stream_key key, struct stream_loss loss);
int streams_finish(struct trace *trace, bool truncated);
void streams_free(struct trace *trace);

/* threads.c */
int threads_queue(struct trace *trace, struct pending_event event);
int threads_queue_code(struct trace *trace, int32_t tid, const struct code_change *change);
/* Applies the queued sideband in time order. Called at the end of each batch. */
int threads_apply_pending(struct trace *trace, struct ptbuf_error *error);
void threads_free(struct trace *trace);
