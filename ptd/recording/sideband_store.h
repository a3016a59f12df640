/* SPDX-License-Identifier: MIT */
/*
 * The sideband that a later snapshot or stream will need.
 *
 * Recent records are all kept, in a log whose size follows that of the rings. A record that leaves the log is applied
 * to its process's state, where only what is still true is kept, so the store stays bounded however long a session
 * runs. Trace that needs what was dropped there is left out of a snapshot: see synthesis.h.
 */
#pragma once

#include "ptd/recording/stored_record.h"

/* A process as it is now. */
struct traced_process {
	UT_hash_handle hh;
	pid_t pid;
	char comm[16];
	bool is_first;        /* the session attached to it, as opposed to inheriting it through a fork */
	bool has_ended;       /* it has exited, or is no longer traced */
	bool has_exit_status; /* the session has had its exit status */
	uint64_t end_time;    /* of its EXIT record, or 0 */
	struct record_list mappings;
};

/* A process as it was where the log begins. A child has its own references to what it inherited. */
struct process_state {
	UT_hash_handle hh;
	pid_t pid;
	size_t logged_count; /* of its records that are still in the log */
	uint64_t last_time;
	bool has_ended;
	struct record_list records;
};

/* All zeroes is an empty one. */
struct sideband_store {
	struct traced_process *processes; /* oldest first: those that run, and the last that ended */
	size_t ended_count;

	struct stored_record *oldest, *newest;
	size_t log_bytes;
	uint64_t ring_bytes; /* the most that the source's rings have held together */
	struct process_state *states;
	size_t lingering_count;   /* of states that ended and had to stay, since those were last looked at */
	uint64_t forgotten_until; /* the latest time of a process or thread that may have been dropped */

	size_t bytes;
	bool is_incomplete; /* a record did not fit */
};

struct traced_process *sideband_store_find(const struct sideband_store *store, pid_t pid);

/* Finds it or adds it. NULL when memory ran out. */
struct traced_process *sideband_store_process(struct sideband_store *store, pid_t pid);

/* Forgets an earlier process that had this pid. */
void sideband_store_forget(struct sideband_store *store, pid_t pid);

/*
 * Keeps a well-formed MMAP2, COMM, FORK, EXIT, KSYMBOL or TEXT_POKE record, or a private JIT, FILTER, EXIT or UNTRACED
 * one, or the LOSS of a whole thread.
 */
void sideband_store_add(struct sideband_store *store, const struct perf_event_header *record, struct mapped_file *file);

/* Marks it as ended. May remove other processes that ended long ago from `processes`; their records stay. */
void sideband_store_end(struct sideband_store *store, struct traced_process *process);

/* Gives up the older half of the log, and with it the files that only old records hold open. */
void sideband_store_shorten(struct sideband_store *store);

/* Appends the files and MMAP2 records of the last program of one process or, for 0, of each that runs. */
void sideband_store_mappings(const struct sideband_store *store, pid_t pid, struct record_queue *queue);

void sideband_store_clear(struct sideband_store *store);
