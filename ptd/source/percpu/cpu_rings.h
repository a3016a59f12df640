/* SPDX-License-Identifier: MIT */
/* One CPU's rings, the events that write to them, and their wake-ups. */
#pragma once

#include <systemd/sd-event.h>

#include "base/vec.h"
#include "libptbuf/ring.h"

struct percpu;
struct topdown_counters;

/* Sideband has events and rings of its own, so that it goes on while tracing is off. */
enum ring_kind {
	RING_TASKS,    /* MMAP2, COMM, FORK and EXIT: never overwritten, and read at once */
	RING_SWITCHES, /* context switches, for Intel PT only: overwritten in snapshot mode */
	RING_TRACE,    /* Intel PT, or samples */
	RING_KINDS
};

enum {
	MAX_GROUP_FDS = 4
};

/* The events opened on one CPU for one target: a thread, whose descendants inherit them, a cgroup or the CPU itself. */
struct event_set {
	int fds[RING_KINDS];          /* -1 for a kind that is not in use */
	int group_fds[MAX_GROUP_FDS]; /* the events in the group that fds[RING_TRACE] leads, or -1 */
	int thread_fd;                /* an event of the source that is bound to no CPU, or -1 */
	struct topdown_counters *topdown;
	bool ended; /* all of its tasks have gone */
};

struct cpu_rings {
	struct percpu *percpu;
	int cpu;
	bool is_traced;             /* the others only report mappings, for tasks that may move to a traced CPU */
	bool lost_switches;         /* in full mode; for the source to clear */
	VEC(struct event_set) sets; /* the first owns the rings, so it stays after its tasks have gone */
	struct ptbuf_ring *mapped[RING_KINDS]; /* NULL for a kind that cpu_rings_open_event() has not opened */
	sd_event_source *watches[RING_KINDS];  /* on any one set that has not ended */
};

/* Adds a set with tracing still off; the first also maps the rings. `target` is as in ptbuf_event_options. */
int cpu_rings_add_set(struct cpu_rings *rings, int target, bool at_exec, struct ptbuf_error *error);

/* These three act on the set that was added last. */
void cpu_rings_enable_set(struct cpu_rings *rings, bool at_exec);
void cpu_rings_drop_set(struct cpu_rings *rings);

/* For open_set(): opens an event that writes perf records, and maps the ring of its kind or redirects it there. */
int cpu_rings_open_event(struct cpu_rings *rings, enum ring_kind kind, const struct perf_event_attr *attr, int target,
			 uint64_t ring_bytes, struct ptbuf_error *error);

/* Closes sets whose tasks have all gone, and watches one that is left. A wake-up may be missed, so drain afterwards. */
int cpu_rings_watch(struct cpu_rings *rings, struct ptbuf_error *error);

/* Closes every event and ring. Sets may be added again. */
void cpu_rings_close(struct cpu_rings *rings);
