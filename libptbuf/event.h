/* SPDX-License-Identifier: MIT */
/* What ptd may do with an event beyond the public interface: share its ring among threads, and flush it. */
#pragma once

#include "base/cleanup.h"
#include "base/vec.h"
#include "libptbuf/pmu.h"

enum {
	EVENT_MIN_AUX_BYTES = 16 * 1024,
	EVENT_DEFAULT_AUX_BYTES = 4 * 1024 * 1024,
	/* With fewer, the driver places its STOP mark before the reader has had a chance to move the tail. */
	EVENT_WAKEUPS_PER_RING = 4,
};

struct event_loss {
	uint64_t position;
	enum ptbuf_loss cause;
};

struct ptbuf_event {
	const struct ptbuf_pmu *pmu;
	struct perf_event_attr attr;
	enum ptbuf_scope scope;
	enum ptbuf_mode mode;
	int cpu;
	VEC(int) fds; /* the first owns the ring; the rest are other threads that write to it */
	struct ptbuf_ring *ring;
	bool enabled;
	char filter[256]; /* in the kernel's syntax */
	VEC(int) filter_files;

	VEC(struct event_loss) losses; /* announced by the kernel, and yet to be passed to a sink */
	uint64_t announced;            /* where the last AUX record ended */
	uint64_t consumed;
	bool needs_restart;
	bool ends_in_loss;      /* nothing was passed on since the last PTBUF_LOSS_RING_FULL */
	bool missed_interrupts; /* the trace once ran far past a watermark with no wake-up */

	/* Optional: sees each ITRACE_START record. */
	void (*on_start)(void *context, const struct perf_event_header *record);
	void *on_start_context;
};

DEFINE_CLEANUP(struct ptbuf_event *, ptbuf_event_close)

/* perf_event_open(2) for a scope, close-on-exec. Returns the descriptor or a negative errno. */
int event_syscall(const struct perf_event_attr *attr, enum ptbuf_scope scope, int target, int cpu);
int event_syscall_in_group(const struct perf_event_attr *attr, enum ptbuf_scope scope, int target, int cpu,
			   int leader_fd);

/* Words the failure `code` of event_syscall() and yields it. */
int event_explain(const struct ptbuf_pmu *pmu, const struct perf_event_attr *attr, enum ptbuf_scope scope, int code,
		  struct ptbuf_error *error);

/* The locked memory that an event with such an AUX area takes. */
uint64_t event_memory(uint64_t aux_bytes, enum ptbuf_mode mode);

/* Traces one more family into the ring, with the present filter. Returns its descriptor, disabled, which the event
 * owns. */
int event_add_thread(struct ptbuf_event *event, pid_t tid, bool enable_on_exec, struct ptbuf_error *error);

/* Closes such a descriptor. The ring's owner is left alone, as later threads join through it. */
void event_remove_thread(struct ptbuf_event *event, int fd);

/* Takes the records of the event's own data area, noting losses. Drains do this themselves. */
int event_read_records(struct ptbuf_event *event, struct ptbuf_error *error);

/* Makes all trace written so far readable, with no moment untraced. It needs a CPU that has address ranges. */
int event_flush(struct ptbuf_event *event, struct ptbuf_error *error);

struct event_trial {
	bool made_trace; /* enough to cause interrupts */
	bool interrupts_arrive;
	bool clock_is_tsc; /* so that packets can be ordered against the sideband */
};

/* Traces a short loop in the calling thread to see what really works. */
int event_run_trial(const struct ptbuf_pmu *pmu, struct event_trial *ret, struct ptbuf_error *error);
