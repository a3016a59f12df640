/* SPDX-License-Identifier: MIT */
/*
 * A span is the briefs between two events, or as many as can be numbered in 16 bits. A brief has room only for the low
 * bits of its counts, so tables beside it give its time and its place in the whole segment.
 */
#pragma once

#include "ptdecode/flow/flow.h"

enum {
	MAX_SPAN_SIZE = UINT16_MAX + 1, /* in briefs, in branches and in ticks */
	SOURCE_STEP_BITS = 8,
};

/* The briefs of one range of steps, or that of one transfer that was not logged as a step. */
struct span_part {
	uint32_t instructions; /* at its start; none of its briefs is 2^16 further */
	uint32_t index : 30;   /* of its range or its transfer, in the result */
	bool is_transfer : 1;
	bool is_distant : 1; /* too many instructions lie before its first brief for that to count them */
};

struct span {
	struct flow_brief *briefs;
	const uint32_t *sources; /* by brief: its part << SOURCE_STEP_BITS | its step in that */
	const struct span_part *parts;
	const uint16_t *ticks; /* by flow_brief.branches: how often the time has moved */
	const uint64_t *times; /* by tick */
};

static inline const struct span_part *span_part_of(const struct span *span, size_t index)
{
	return &span->parts[span->sources[index] >> SOURCE_STEP_BITS];
}

static inline uint32_t span_instructions(const struct span *span, size_t index)
{
	uint32_t start = span_part_of(span, index)->instructions;
	return start + (uint16_t)(span->briefs[index].instructions - start);
}

static inline uint32_t span_tick(const struct span *span, size_t index)
{
	return span->ticks[span->briefs[index].branches];
}

static inline uint64_t span_time(const struct span *span, size_t index)
{
	return span->times[span_tick(span, index)];
}
