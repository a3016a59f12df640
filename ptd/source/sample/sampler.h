/* SPDX-License-Identifier: MIT */
/* The sample source from inside: per-CPU rings whose RING_TRACE holds samples. */
#pragma once

#include "ptd/source/percpu/percpu.h"
#include "ptd/source/sample/event.h"

struct sample_cpu {
	struct perf_event_attr attr;

	/* Full mode */
	struct trace_records waiting; /* out of the ring, and yet to be taken by the session */
	uint64_t position;            /* of their first byte */
	uint64_t full_since;          /* 0 unless the ring had filled up when it was last read */
};

struct sampling_pause {
	uint64_t time, duration;
};

struct sampler {
	struct percpu percpu;
	struct sample_event event;
	struct sample_cpu *cpus;           /* beside percpu.cpus */
	VEC(struct sampling_pause) pauses; /* the latest, for snapshots */
	bool told_of_throttling;
};

static inline struct sampler *sampler_of(void *source_or_percpu)
{
	return source_or_percpu;
}

static inline struct sample_cpu *sample_cpu_of(const struct cpu_rings *rings)
{
	return &sampler_of(rings->percpu)->cpus[rings - rings->percpu->cpus.items];
}

/* The rest is in records.c. */

/* Full mode: hands over what every ring holds. */
void sampler_drain(struct percpu *percpu);

/* After the last drain: reports the losses that the kernel would have reported ahead of its next record. */
void sampler_report_last_losses(struct sampler *sampler);

int sampler_snapshot(struct sampler *sampler, pid_t pid, struct ptbuf_error *error);

/* Reports the time spent paused, now or in later snapshots. */
void sampler_note_pause(struct sampler *sampler, struct sampling_pause pause);
