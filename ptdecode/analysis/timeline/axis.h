/* SPDX-License-Identifier: MIT */
/*
 * One axis for all the threads of a timeline, which starts at 0 where the user's selection does.
 *
 * It counts ns where the trace has fine time. Otherwise it counts the instructions of all threads together, in
 * their order in time, as exactly as the timing packets give it: those are at system calls and PSBs.
 */
#pragma once

#include "ptdecode/decoder/decoder.h"

/* From its `instructions`th selected instruction on, a thread runs without another in between. */
struct axis_turn {
	uint64_t instructions;
	uint64_t position;
};

struct axis_thread {
	uint64_t skipped;      /* instructions before the selected time */
	uint64_t instructions; /* within it */
	VEC(struct axis_turn) turns;
};

/* Ties an axis of instructions to the clock. */
struct axis_anchor {
	uint64_t position;
	uint64_t time;
};

struct axis {
	bool is_time;
	uint64_t instructions; /* these two are of the selection, as --format stats gives them */
	uint64_t first_time;
	VEC(struct axis_thread) threads; /* by thread index; every thread of the trace has one */
	VEC(struct axis_anchor) anchors; /* a bounded number, evenly spread */
	uint64_t anchor_spacing;
};

/* Makes extra passes over the current trace. Call axis_free() whatever this returns. */
int axis_measure(struct axis *ret, struct decoder *decoder);
void axis_free(struct axis *axis);

/* How many of a thread's first `instructions` lie within the selection. */
static inline uint64_t axis_selected(const struct axis_thread *thread, uint64_t instructions)
{
	return instructions - MIN(thread->skipped, instructions);
}

/*
 * Where a thread is at `time`, when it has executed `instructions`. If other threads run before its next instruction,
 * an end lies before them and a start after.
 */
uint64_t axis_position(const struct axis *axis, uint32_t thread_index, uint64_t time, uint64_t instructions,
		       bool is_end);
