/* SPDX-License-Identifier: MIT */
/*
 * The call: and slow: triggers, on hardware breakpoints, which leave the code as the decoder will find it.
 * A BPF program on each breakpoint does the timing, so quick calls wake nobody. It needs CAP_BPF and CAP_PERFMON.
 *
 * The watcher learns where the functions are from the session's sideband, whatever its scope.
 */
#pragma once

#include "ptd/source/source.h"

/* Neither may free the watcher. */
struct probe_callbacks {
	/* `time` is 0 in the hit; it happened `age` nanoseconds ago. A probe does not fire again until this returns. */
	void (*hit)(void *userdata, const struct probe_hit *hit, uint64_t age);
	/* Passes all waiting sideband to probe_watcher_sideband(): a process is stopped until it has. */
	void (*drain)(void *userdata);
	/* One line for the user, such as that a debugger has taken a process's breakpoints. */
	void (*notice)(void *userdata, const char *message);
};

struct probe_watcher;

/* A CPU has four breakpoints: call: takes one and slow: two or more. `probes` is not used after the call. */
int probe_watcher_new(sd_event *loop, const struct source_probe *probes, size_t count,
		      const struct probe_callbacks *callbacks, void *userdata, struct probe_watcher **ret,
		      struct ptbuf_error *error);
void probe_watcher_free(struct probe_watcher *watcher);

/* Give it every well-formed MMAP2 and FORK, also those made from /proc for a running process. It ignores the rest. */
void probe_watcher_sideband(struct probe_watcher *watcher, const struct perf_event_header *record);

/*
 * For a process that is about to exec: stops it through ptrace as it maps its files, so that even its first call is
 * seen. Where ptrace is refused, the breakpoints come a wake-up later. SIGCHLD must be blocked.
 */
void probe_watcher_expect_exec(struct probe_watcher *watcher, pid_t pid);
