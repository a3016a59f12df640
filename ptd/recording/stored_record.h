/* SPDX-License-Identifier: MIT */
/* A sideband record that is kept for later, and what there is to know about one. Private to ptd/recording. */
#pragma once

#include "ptd/recording/record_queue.h"

struct stored_record {
	unsigned references;
	pid_t pid; /* whose record it is; children that inherit it share it */
	uint64_t time;
	struct stored_record *newer; /* in the store's log */
	struct stored_record *older;
	struct mapped_file *file;
	uint64_t words[]; /* the record */
};

/* One process's records, oldest first. All zeroes is an empty one. */
struct record_list {
	VEC(struct stored_record *) entries;
	size_t compacted_count; /* of entries, after obsolete ones were last dropped */
	uint64_t known_since;   /* the code of earlier times has been dropped */
};

/* In all of these, `*bytes` counts the memory that records and lists take. */

/* Has one reference. NULL when memory ran out. */
struct stored_record *stored_record_new(const struct perf_event_header *record, pid_t pid, struct mapped_file *file,
					size_t *bytes);
void stored_record_unref(struct stored_record *entry, size_t *bytes);

/* Takes a new reference, and from time to time drops what later records have made obsolete. False without memory. */
bool record_list_add(struct record_list *list, struct stored_record *entry, size_t *bytes);

/* Adds the records that describe the parent's present memory. */
bool record_list_inherit(struct record_list *list, const struct record_list *parent, size_t *bytes);

/* Leaves `known_since` as it is. */
void record_list_clear(struct record_list *list, size_t *bytes);

/* Appends the record, after its image. An inherited one becomes that of `pid`, at `time`. */
void stored_record_write(const struct stored_record *entry, pid_t pid, uint64_t time, struct record_queue *queue);

/* The process of a record of any kind that is kept, but for a loss. 0 stands for the kernel. */
pid_t record_pid(const struct perf_event_header *record);

/* The thread that a COMM, FORK or EXIT record is about, and 0 for other records. */
pid_t record_thread(const struct perf_event_header *record);

static inline const struct perf_event_header *record_of(const struct stored_record *entry)
{
	return (const struct perf_event_header *)entry->words;
}

static inline size_t stored_record_size(const struct stored_record *entry)
{
	return sizeof(*entry) + record_of(entry)->size;
}

static inline struct trace_sample_id *sample_id_of(const struct perf_event_header *record)
{
	return (struct trace_sample_id *)((const uint8_t *)record + record->size) - 1;
}

/* The kind of one of ptd's own records (struct trace_record), or 0 for one of perf's. */
static inline unsigned private_kind(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_HEADER_EVENT_TYPE ? ((const struct trace_record *)record)->kind : 0;
}

static inline void *private_body(const struct perf_event_header *record)
{
	return (struct trace_record *)record + 1;
}

static inline bool is_exec(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC;
}

static inline bool is_process_fork(const struct perf_event_header *record)
{
	const struct perf_record_task *task = (const struct perf_record_task *)record;
	return record->type == PERF_RECORD_FORK && task->pid == task->tid && task->pid != task->ppid;
}

static inline pid_t fork_parent(const struct perf_event_header *record)
{
	return ((const struct perf_record_task *)record)->ppid;
}

/* The EXIT of a process's first thread. Other threads may outlive it. */
static inline bool is_leader_exit(const struct perf_event_header *record)
{
	const struct perf_record_task *task = (const struct perf_record_task *)record;
	return record->type == PERF_RECORD_EXIT && task->pid == task->tid;
}

static inline bool describes_memory(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_MMAP2 || private_kind(record) == TRACE_RECORD_JIT ||
	       private_kind(record) == TRACE_RECORD_FILTER;
}
