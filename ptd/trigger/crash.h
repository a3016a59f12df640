/* SPDX-License-Identifier: MIT */
/*
 * Tells of faults and exits of processes that are not our children, from a BPF program on the kernel's tracepoints.
 * The process does not wait, so it may be gone by the time of the callback. Only watched processes cause a wake-up.
 */
#pragma once

#include "ptd/source/source.h"

/* The loaded program. Loading takes some 30 ms, so one serves all sessions. It needs CAP_BPF and CAP_PERFMON. */
struct crash_monitor;

int crash_monitor_new(sd_event *loop, struct crash_monitor **ret, struct ptbuf_error *error);
/* Free its watchers first. */
void crash_monitor_free(struct crash_monitor *monitor);
/* Runs the callbacks for all that has happened so far, as when a pidfd tells of an exit first. Not from a callback. */
void crash_monitor_flush(struct crash_monitor *monitor);

/* `time` is 0 in what they are given; it happened `age` nanoseconds ago. They may free their watcher. */
struct crash_callbacks {
	void (*fault)(void *userdata, const struct process_fault *fault, uint64_t age);
	/* Any end, SIGKILL and the OOM killer included. `blocked` is that of the last thread to fault, if any did. */
	void (*exit)(void *userdata, const struct process_exit *exit, uint64_t age);
};

/* One session's set of processes. A monitor has room for 64, and they may overlap. */
struct crash_watcher;

int crash_watcher_new(struct crash_monitor *monitor, const struct crash_callbacks *callbacks, void *userdata,
		      struct crash_watcher **ret, struct ptbuf_error *error);
void crash_watcher_free(struct crash_watcher *watcher);

/* Adds a process and its descendants, present and future. */
int crash_watch_process(struct crash_watcher *watcher, pid_t pid, struct ptbuf_error *error);
/* Adds whatever is in a cgroup of the unified hierarchy, or below it. A later call replaces the cgroup. */
int crash_watch_cgroup(struct crash_watcher *watcher, int cgroup_fd, struct ptbuf_error *error);
int crash_watch_all(struct crash_watcher *watcher, struct ptbuf_error *error);
