/* SPDX-License-Identifier: MIT */
/*
 * Which of a CPU's event sets have lately run there, in full mode. Attaching to 1,000 threads makes 1,000 sets on each
 * CPU, and restarting or flushing them all would take a system call for each. A switch record names its set by the id
 * of the event that was inherited, so only those that ran are touched.
 */
#pragma once

#include "ptd/source/percpu/cpu_rings.h"

struct running_set {
	uint64_t id; /* of its switch event. That of its PT event is higher, and below the next set's */
	int switches_fd, trace_fd;
	bool is_recent;

	/* For pending_disable.c */
	bool is_suspect;
	unsigned checks_due;
	int64_t untraced_time; /* an upper bound, from when every task was last known to be traced */
};

/* All zeroes is an empty one. */
struct running_sets {
	VEC(struct running_set) all; /* by id */
	VEC(uint64_t) recent;        /* the ids of those that have run since running_sets_age() */
	uint64_t current;            /* the id of the one that was last switched in, or 0 */
};

/* Adds the newest set. False when its id or the memory could not be had. */
bool running_sets_add(struct running_sets *sets, const struct event_set *set);
void running_sets_remove(struct running_sets *sets, const struct event_set *set);
void running_sets_clear(struct running_sets *sets);

/* The set that has the event with this id, or NULL. */
struct running_set *running_sets_find(const struct running_sets *sets, uint64_t id);

/* Notes that a record of a switch came from that event. Returns its set, or NULL. */
struct running_set *running_sets_observe(struct running_sets *sets, uint64_t id, bool is_switched_in);

/* After records were lost: any set may have run. */
void running_sets_assume_all(struct running_sets *sets);

/* Only the current set stays recent. */
void running_sets_age(struct running_sets *sets);
