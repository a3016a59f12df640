/* SPDX-License-Identifier: MIT */
/* The sample source from inside: the hw source's lanes, with a ring of samples in each where that has Intel PT. */
#pragma once

#include "ptd/source/hw/state.h"
#include "ptd/source/sample/event.h"

struct sample_lane {
	struct perf_event_attr attr;

	/* Full mode */
	struct trace_records waiting; /* out of the ring, and yet to be taken by the session */
	uint64_t position;            /* of their first byte */
	uint64_t full_since;          /* 0 unless the ring had filled up when it was last read */
};

struct pause {
	uint64_t time, duration;
};

struct sampler {
	struct hw hw;
	struct ptbuf_pmu pmu; /* only its host */
	struct sample_event event;
	struct sample_lane *lanes; /* beside hw.lanes */
	VEC(struct pause) pauses;  /* the latest, for snapshots */
	bool told_of_throttling;
};

static inline struct sampler *sampler_of(void *source_or_hw)
{
	return source_or_hw;
}

static inline struct sample_lane *sample_lane_of(const struct lane *lane)
{
	return &sampler_of(lane->hw)->lanes[lane - lane->hw->lanes.items];
}

/* ---- rings.c ---- */

/* Full mode: hands over what every ring holds. */
void rings_drain(struct hw *hw);

/* After the last drain: reports the losses that the kernel would have owned up to with its next record. */
void rings_settle(struct sampler *sampler);

int rings_snapshot(struct sampler *sampler, pid_t pid, struct ptbuf_error *error);

/* Reports the time spent paused, now or in later snapshots. */
void rings_note_pause(struct sampler *sampler, struct pause pause);
