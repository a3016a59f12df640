/* SPDX-License-Identifier: MIT */
/* The hw source's state: per-CPU rings whose RING_TRACE is the AUX area of an intel_pt event. */
#pragma once

#include "libptbuf/event.h"
#include "libptbuf/group.h"
#include "ptd/source/hw/fault_sampler.h"
#include "ptd/source/hw/running_sets.h"
#include "ptd/source/kernel/watch.h"
#include "ptd/source/percpu/percpu.h"

enum {
	FINGERPRINT_BYTES = 64,
	/* An event set's group_fds are the fault sampler's, and then one for each member_role. */
	FIRST_MEMBER_FD = FAULT_SAMPLER_FDS,
};

_Static_assert(FIRST_MEMBER_FD + MEMBER_ROLES <= MAX_GROUP_FDS, "an event set has room for the whole group");

/*
 * A place in a snapshot ring where tracing was off. The kernel does not count how often the ring has wrapped, so the
 * mark keeps the bytes before that place: once the ring holds others there, the gap has been overwritten.
 */
struct gap_mark {
	uint64_t offset;
	uint64_t time, duration;
	uint8_t fingerprint[FINGERPRINT_BYTES];
};

/* PERF_RECORD_ITRACE_START */
struct itrace_start {
	struct perf_event_header header;
	uint32_t pid, tid;
	struct trace_sample_id id;
};

struct hw_cpu {
	struct hw *hw;
	struct cpu_rings *rings;
	int number;
	uint64_t generation;       /* from hotplug_generation(), when tracing began */
	struct ptbuf_event *event; /* owns every set's fds[RING_TRACE]; NULL before the first, and if not traced */

	/* Full mode */
	bool is_running;             /* a traced task is on the CPU, so aux_head may lag behind the trace */
	bool gave_trace;             /* since the last round */
	bool was_restarted;          /* by the last drain */
	struct running_sets running; /* empty unless processes are traced */

	/* For pending_disable.c */
	bool has_checks_due;
	uint64_t checked_at; /* every task was traced up to then */

	/* Snapshot mode */
	struct ptbuf_ring *samples; /* with AUX samples, on a CPU that has their event */
	uint64_t last_exit_time;
	bool has_doubt_mark;
	struct gap_mark doubt_mark; /* before it the clock moved, or changes to the kernel were lost */
	VEC(struct gap_mark) marks;
	VEC(struct itrace_start)
	starts; /* a thread that was running when we attached has no switch record, only this */
};

struct hw {
	struct percpu percpu;
	struct ptbuf_pmu *pmu;
	struct event_group group;
	struct ptbuf_config config;
	VEC(struct hw_cpu) cpus; /* one for each of percpu.cpus */
	cpu_set_t told_of_hotplug;
	struct kernel_watch *kernel; /* NULL unless the kernel is traced */

	sd_event_source *flush_timer; /* only when ToPA interrupts do not arrive */
	uint64_t flush_interval_us;
	uint64_t flushed_at, clock_checked_at;  /* CLOCK_BOOTTIME */
	sd_event_source *pending_disable_timer; /* only after an overflow */
	size_t next_to_check;
	uint64_t doubted_until; /* the time of the CPUs' doubt_mark, or 0 */

	const struct source_filter *filters;
	size_t filter_count;
	unsigned shortened_filters; /* a bit for each that the kernel was given without its first byte */
	bool filters_are_stale;     /* a file in them was mapped since the kernel was last given them */
	bool told_of_pinned_filter;

	struct fault_sampler *fault_sampler; /* NULL unless crashes are wanted and the kernel lets us sample at them */
};

static inline struct hw *hw_of(void *source_or_percpu)
{
	return source_or_percpu;
}

static inline struct hw_cpu *hw_cpu_of(const struct cpu_rings *rings)
{
	return &hw_of(rings->percpu)->cpus.items[rings - rings->percpu->cpus.items];
}

uint64_t hw_time_of(const struct hw *hw, uint64_t tsc);

/* The present time on the sideband's clock. Where that is not the TSC, just after the latest record. */
uint64_t hw_now(struct hw *hw);

/* As percpu_report_loss(). */
void hw_report_loss(struct hw_cpu *cpu, enum trace_loss_cause cause, uint64_t position, uint64_t time,
		    uint64_t duration);

/* Hands the session a CPU's trace, which ends at `end_tsc`. False when the output is behind and took nothing. */
bool hw_report_trace(struct hw_cpu *cpu, const struct ptbuf_view *view, uint64_t end_tsc);
