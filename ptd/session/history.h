/* SPDX-License-Identifier: MIT */
/*
 * The sideband that a later snapshot or stream will need, kept for each process so that it stays bounded however long
 * a session runs. A child shares its parent's records at the fork, so it needs no other process to be decoded.
 */
#pragma once

#include "ptd/session/batch.h"

struct history_entry;

struct traced_process {
	UT_hash_handle hh;
	pid_t pid;
	char comm[16];
	bool is_first;      /* it was attached to, and not inherited */
	bool has_ended;     /* or tracing of it has */
	bool exit_was_told; /* with its status */
	uint64_t end_time;  /* of its EXIT record, or 0 */
	VEC(struct history_entry *) entries;
	size_t compacted_count;
};

/* All zeroes is an empty one. */
struct history {
	struct traced_process *processes; /* oldest first */
	size_t ended_count;
	size_t bytes;
	bool is_incomplete; /* a record did not fit */
};

struct traced_process *history_find(const struct history *history, pid_t pid);

/* Finds it or adds it. NULL when memory ran out. */
struct traced_process *history_process(struct history *history, pid_t pid);

/* Forgets an earlier process that had this pid. */
void history_forget(struct history *history, pid_t pid);

/* Keeps a well-formed MMAP2, COMM, FORK or EXIT record, or a private JIT, FILTER, EXIT or UNTRACED one. */
void history_add(struct history *history, const struct perf_event_header *record, struct mapped_file *file);

/* May forget other processes that ended long ago. */
void history_end(struct history *history, struct traced_process *process);

/* Appends the images and then, in order of time, the records of one process, or of all for 0. */
void history_replay(const struct history *history, pid_t pid, struct batch *batch);

void history_clear(struct history *history);

static inline struct trace_sample_id *sample_id_of(const struct perf_event_header *record)
{
	return (struct trace_sample_id *)((const uint8_t *)record + record->size) - 1;
}
