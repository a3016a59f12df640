/* SPDX-License-Identifier: MIT */
/*
 * Finds out, with no privileges, that a process has begun to die of a signal. Its exit is too late to wait for: MTC
 * packets go on while the kernel dumps its core and frees its memory, and they overwrite the trace of the crash.
 */
#pragma once

#include "ptd/source/source.h"

/* Only `pid` and `signal` are known of the fault. It is called once at most. */
typedef void dying_handler(void *userdata, const struct process_fault *fault);

/*
 * Polls /proc, often enough for MTC packets to take only a small part of a ring of `ring_bytes`. Returns the timer,
 * which the caller releases, or NULL if the process cannot be watched.
 */
sd_event_source *dying_watch(sd_event *loop, pid_t pid, uint64_t ring_bytes, dying_handler *handler, void *userdata);
