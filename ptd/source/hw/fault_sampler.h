/* SPDX-License-Identifier: MIT */
/*
 * Keeps the moment of a fault in a snapshot-mode PT ring from being overwritten before ptd has woken to copy it.
 *
 * When a core-dumping signal is delivered, the kernel copies the ring's newest 60 KiB aside as an AUX sample, out of
 * the reach of a crash handler and of other tasks on that CPU. Where it has aux_pause, it also pauses the thread's
 * trace, which saves the rest of the ring from the handler. The pause ends at the thread's next context switch, and the
 * sampler brings one about as soon as the event loop has nothing else to do.
 */
#pragma once

#include "libptbuf/ptbuf.h"
#include "ptd/source/source.h"

struct fault_sampler;

/* Fails without tracefs, or the right to read it. Tracing works without one. */
int fault_sampler_new(sd_event *loop, struct fault_sampler **ret, struct ptbuf_error *error);
void fault_sampler_free(struct fault_sampler *sampler);

enum {
	FAULT_SAMPLER_FDS = 2,
	FAULT_SAMPLER_LOCKED_BYTES = 260 * 1024, /* on each CPU */
};

/* A PT event that is open but not yet enabled, with what it was opened with. Its ring is in snapshot mode. */
struct fault_leader {
	int fd;
	const struct perf_event_attr *attr;
	enum ptbuf_scope scope; /* one that is bound to a CPU */
	int target, cpu;
};

/*
 * Adds the events that sample, pause and resume to the leader's group. Call it for each PT event, and close `ret_fds`
 * before that. A negative one is not in use. On failure they are untouched.
 */
int fault_sampler_join(struct fault_sampler *sampler, const struct fault_leader *leader,
		       int ret_fds[static FAULT_SAMPLER_FDS], struct ptbuf_error *error);

/* In the next two, `trace` is a copy of the ring of `cpu`, oldest byte first. */

/*
 * If the sample holds more of what led up to `fault` than `trace` still does, puts it at the start of `trace` and
 * returns its size, which is at most `capacity`. Otherwise returns 0.
 */
size_t fault_sampler_recover(struct fault_sampler *sampler, int cpu, const struct process_fault *fault, void *trace,
			     size_t size, size_t capacity);

#define FAULT_PAUSES_MAX 32

struct fault_pause {
	size_t offset; /* in `trace` */
	uint64_t time; /* on the sideband's clock */
};

/* Finds the places inside `trace` where it was paused and went on, in order. Each is a TRACE_LOSS_TRACING_OFF. */
size_t fault_sampler_pauses(struct fault_sampler *sampler, int cpu, const void *trace, size_t size,
			    struct fault_pause ret[static FAULT_PAUSES_MAX]);
