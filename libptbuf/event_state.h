/* SPDX-License-Identifier: MIT */
/* The fields of an event. Only libptbuf, its tests and its benchmarks include this. */
#pragma once

#include "base/vec.h"
#include "libptbuf/event.h"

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
	bool is_all_off;       /* every descriptor was disabled, and has not been enabled since */
	char filter[256];      /* in the kernel's syntax */
	VEC(int) filter_files; /* that `filter` names as /proc/self/fd/N */

	VEC(struct event_loss) losses; /* announced by the kernel, and yet to be passed to a sink */
	uint64_t announced;            /* where the last AUX record ended */

	/* See the functions of these names in event.h. */
	uint64_t consumed;
	bool needs_restart;
	bool ends_in_loss;
	bool missed_interrupts;

	event_start_handler *on_start;     /* or NULL */
	event_restart_handler *on_restart; /* or NULL */
	void *handler_context;
};
