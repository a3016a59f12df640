/* SPDX-License-Identifier: MIT */
/*
 * Keeps the moment of a fault in a snapshot-mode PT ring from being overwritten before ptd has woken to copy it.
 *
 * When a core-dumping signal is delivered, the kernel copies the ring's newest 60 KiB aside as an AUX sample, out of
 * the reach of a crash handler and of other tasks on that CPU. Where it has aux_pause, it also pauses the thread's
 * trace, which saves the rest of the ring from the handler. The pause ends at the thread's next context switch, and the
 * keeper brings one about as soon as the event loop has nothing else to do.
 */
#pragma once

#include "ptd/source/source.h"

struct fault_keeper;

/* Fails without tracefs, or the right to read it. Tracing works without a keeper. */
int fault_keeper_new(sd_event *loop, struct fault_keeper **ret, struct ptbuf_error *error);
void fault_keeper_free(struct fault_keeper *keeper);

/* The events that the keeper put in one PT event's group. -1 where there is none. Close them before the PT event. */
struct fault_members {
	int fds[2];
};

/*
 * Call it for each PT event, before enabling that, with the arguments that it was opened with. The ring must be in
 * snapshot mode, and `cpu` not -1. On failure `ret` holds no events. It locks 260 KiB for each CPU.
 */
int fault_keeper_join(struct fault_keeper *keeper, int pt_fd, const struct perf_event_attr *pt_attr, pid_t pid, int cpu,
		      unsigned long flags, struct fault_members *ret, struct ptbuf_error *error);
void fault_members_close(struct fault_members *members);

/* In the next two, `trace` is a copy of the ring of `cpu`, oldest byte first. */

/*
 * If the sample holds more of what led up to `fault` than `trace` still does, puts it at the start of `trace` and
 * returns its size, which is at most `capacity`. Otherwise returns 0.
 */
size_t fault_keeper_rescue(struct fault_keeper *keeper, int cpu, const struct process_fault *fault, void *trace,
			   size_t size, size_t capacity);

#define FAULT_PAUSES_MAX 32

struct fault_pause {
	size_t offset; /* in `trace` */
	uint64_t time; /* on the sideband's clock */
};

/* Finds the places inside `trace` where it was paused and went on, in order. Each is a TRACE_LOSS_TRACING_OFF. */
size_t fault_keeper_pauses(struct fault_keeper *keeper, int cpu, const void *trace, size_t size,
			   struct fault_pause ret[static FAULT_PAUSES_MAX]);
