/* SPDX-License-Identifier: MIT */
/* What ptd may do with an event beyond the public interface: share its ring among threads, and flush it. */
#pragma once

#include "base/cleanup.h"
#include "libptbuf/pmu.h"

enum {
	EVENT_MIN_AUX_BYTES = 16 * 1024,
	EVENT_DEFAULT_AUX_BYTES = 4 * 1024 * 1024,
	/* With fewer, the driver sets a ToPA entry's STOP bit before the reader has had a chance to move the tail. */
	EVENT_WAKEUPS_PER_RING = 4,
};

DEFINE_CLEANUP(struct ptbuf_event *, ptbuf_event_close)

/* perf_event_open(2) for a scope, close-on-exec. Returns the descriptor or a negative errno. */
int event_syscall(const struct perf_event_attr *attr, enum ptbuf_scope scope, int target, int cpu);
int event_syscall_in_group(const struct perf_event_attr *attr, enum ptbuf_scope scope, int target, int cpu,
			   int leader_fd);

/* Describes the failure `code` of event_syscall(), with its cure, and returns it. */
int event_explain(const struct host *host, const struct perf_event_attr *attr, enum ptbuf_scope scope, int code,
		  struct ptbuf_error *error);

/* The locked memory that an event with such an AUX area takes. */
uint64_t event_memory(uint64_t aux_bytes, enum ptbuf_mode mode);

/*
 * Traces one more thread, with its descendants, into the same ring and with the present filter. Returns its descriptor,
 * which is disabled and belongs to the event.
 */
int event_add_thread(struct ptbuf_event *event, pid_t tid, bool enable_on_exec, struct ptbuf_error *error);

/*
 * Starts the descriptor `fd`, the event's first or one that was added, and records whether the event as a whole counts
 * as `enabled`. With `at_exec` it is left for the kernel to enable.
 */
void event_start_thread(struct ptbuf_event *event, int fd, bool enabled, bool at_exec);

/* Closes an added descriptor. The ring's owner is left alone, as later threads join through it. */
void event_remove_thread(struct ptbuf_event *event, int fd);

/* The attribute that the event was opened with. */
const struct perf_event_attr *event_attr(const struct ptbuf_event *event);

/* As the caller last set it. A full ring may have stopped it all the same. */
bool event_is_enabled(const struct ptbuf_event *event);

/* Full mode: the position up to which trace has been passed to a sink. */
uint64_t event_consumed(const struct ptbuf_event *event);

/* The ring has filled, and tracing is off until a drain has emptied it. */
bool event_needs_restart(const struct ptbuf_event *event);

/* No trace has been passed on since the last PTBUF_LOSS_RING_FULL. */
bool event_ends_in_loss(const struct ptbuf_event *event);

/* The trace once ran far past a watermark with no wake-up, so ToPA interrupts do not arrive. */
bool event_missed_interrupts(const struct ptbuf_event *event);

/* Has `handler` called for each ITRACE_START record that is read from now on. */
typedef void event_start_handler(void *context, const struct perf_event_header *record);
void event_set_start_handler(struct ptbuf_event *event, event_start_handler *handler, void *context);

/*
 * After an overflow a drain switches every descriptor off and on again. With a handler it has that do it, for those
 * that need it. `context` is that of the start handler.
 */
typedef void event_restart_handler(void *context, bool on);
void event_set_restart_handler(struct ptbuf_event *event, event_restart_handler *handler);

/* Takes the records of the event's own data area, noting losses. Drains do this themselves. */
int event_read_records(struct ptbuf_event *event, struct ptbuf_error *error);

/* Makes all trace written so far readable, with no moment untraced. It needs a CPU that has address ranges. */
int event_flush(struct ptbuf_event *event, struct ptbuf_error *error);

/* The same, where the running task is known to be of the descriptor `fd`. */
void event_flush_thread(struct ptbuf_event *event, int fd);
