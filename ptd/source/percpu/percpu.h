/* SPDX-License-Identifier: MIT */
/*
 * What the hw and sample sources share: perf events with rings for each CPU, and the sideband that goes with them.
 *
 * The kernel can follow new threads and children only with events that are bound to a CPU. So each CPU has its own
 * rings, and each thread that we attach to gets a set of events on every CPU, which its descendants inherit and which
 * all write to that CPU's rings. A cgroup, or a CPU as a whole, is a single set on each CPU.
 *
 * A source embeds a struct percpu as its first member, and says through percpu_ops what goes in the trace rings.
 */
#pragma once

#include "base/error.h"
#include "libptbuf/host.h"
#include "ptd/source/percpu/cpu_rings.h"
#include "ptd/source/source.h"

struct percpu_ops {
	bool is_exclusive;         /* the kernel refuses a second such event on a thread, with EBUSY */
	bool uses_monotonic_clock; /* for all records, in place of perf's own */

	/* Adapts the event to `sizes`, which have just been chosen. */
	int (*fit_to_sizes)(struct percpu *percpu, struct ptbuf_error *error);
	/* On a traced CPU, opens the newest set's events, disabled. That of RING_TASKS is open already. */
	int (*open_set)(struct cpu_rings *rings, int target, bool at_exec, struct ptbuf_error *error);
	/* Starts them. The trace stays off while paused, and with `at_exec` until the exec. */
	void (*enable_set)(struct cpu_rings *rings, bool at_exec);
	/* Full mode: hands over what the trace rings hold. */
	void (*drain)(struct percpu *percpu);

	/* The rest may be NULL. */

	/* A set's `fds` are about to be closed. The source sets to -1 those that it closes itself. */
	void (*close_set)(struct cpu_rings *rings, struct event_set *set);
	/* All of a CPU's sets have been closed. */
	void (*close)(struct cpu_rings *rings);
	/* Every CPU has its first set, which is not yet enabled. A failure closes them again. */
	int (*rings_mapped)(struct percpu *percpu, struct ptbuf_error *error);
	/* Attaching to a running process has ended with `result`; threads may be traced either way. Returns the
	 * outcome. */
	int (*attached_running)(struct percpu *percpu, int result, struct ptbuf_error *error);
	/* Passes sideband that is in none of `mapped` to sideband_queue(). */
	void (*queue_sideband)(struct cpu_rings *rings);
	/* Sees each sideband record, in order of time, just before the session does. */
	void (*observe)(struct percpu *percpu, const struct perf_event_header *record);
	/* Records of RING_TASKS were lost, so some mappings were not observed. */
	void (*tasks_lost)(struct percpu *percpu);
};

/* In bytes, for each CPU. */
struct ring_sizes {
	uint64_t trace, tasks, switches;
	uint64_t aux; /* the same ring as `trace`, unless that holds AUX samples, which are taken from this */
};

/* A record in `queued`. */
struct sideband_entry {
	uint64_t time;
	size_t offset;
};

struct percpu {
	struct source source;
	const struct percpu_ops *ops;
	const struct sink *sink;
	sd_event *loop;
	const struct source_request *request;
	enum ptbuf_scope scope;
	enum ptbuf_mode mode;

	/* The source sets `host` before percpu_add_cpus(), and the other two before sizes_choose(). */
	struct host host;
	uint64_t aux_sample_bytes;   /* of trace in each AUX sample; 0 when none are taken */
	uint64_t extra_locked_bytes; /* of rings that the source maps on each traced CPU beside those in `sizes` */

	struct ring_sizes sizes;
	VEC(struct cpu_rings) cpus; /* the online ones in ascending order; never resized after percpu_add_cpus() */
	struct traced_task *tasks;  /* by tid */

	bool is_paused, is_stopped;
	uint64_t paused_at;
	bool output_is_behind;
	size_t next_to_drain; /* in `cpus`: the one that woke us, unless... */
	bool has_refused_cpu; /* ...the output refused this one's trace, and it is still waiting its turn */

	struct trace_records queued; /* sideband that is waiting to be put in order */
	VEC(struct sideband_entry) queued_order;
	uint64_t latest_time; /* in any sideband record */
};

/* Opens nothing. The source goes on with percpu_add_cpus(), sizes_choose() and then a function of attach.h. */
struct percpu percpu_for_request(const struct source_type *type, const struct percpu_ops *ops, const struct sink *sink,
				 sd_event *loop, const struct source_request *request);
int percpu_add_cpus(struct percpu *percpu, struct ptbuf_error *error);
void percpu_clear(struct percpu *percpu);

/* While the output is behind, the trace rings are not watched. */
void percpu_set_output_behind(struct percpu *percpu, bool behind);

/* Reports a loss in the trace of one CPU. The arguments are as in trace_record_loss. */
void percpu_report_loss(struct percpu *percpu, int cpu, enum trace_loss_cause cause, uint64_t position, uint64_t time,
			uint64_t duration);
