/* SPDX-License-Identifier: MIT */
/* Time within one segment, from its TSC, TMA, MTC, CYC and CBR packets. Both engines feed it the same packets. */
#pragma once

#include "ptdecode/flow/packet/packet.h"
#include "ptdecode/input/trace.h"

/* To start a clock, set the first four fields and zero the rest. */
struct clock {
	const struct trace_pt_setup *setup;
	uint64_t reference_tsc;
	uint64_t time_offset; /* as in trace_chunk */
	bool fine;            /* false ignores MTC and CYC, so that an engine may skip them */

	uint64_t tsc;           /* the estimate; it never goes back */
	uint64_t coarse_tsc;    /* the same, were the clock not `fine` */
	uint64_t anchor_tsc;    /* at the last TSC or MTC packet */
	uint64_t cycles;        /* since anchor_tsc */
	uint64_t crystal_tsc;   /* at the crystal tick that the last TMA named; 0 before one */
	uint64_t crystal_ticks; /* from crystal_tsc to the last MTC */
	uint32_t last_mtc;
	uint32_t mtc_mask;          /* the bits of last_mtc that are known */
	uint32_t ticks_into_period; /* the TMA's offset into an MTC period, until an MTC follows */
	bool has_mtc;               /* since the TMA */
	uint8_t core_ratio;
};

/* Takes in a timing packet and returns true, or returns false for any other. */
bool clock_feed(struct clock *clock, const struct packet *packet);

/* An MTC, or a CYC of one or two bytes, that stood after so many branches of its segment. */
struct fine_timing {
	uint32_t branch;
	uint8_t bytes[2];
};

/* From the branch with this number on, it is `time`. Only the branches that use the trace are numbered. */
struct time_mark {
	uint64_t time;
	uint32_t branch;
};

/* clock_feed() for many packets. Unless `marks` is NULL it gets clock_now() after each, or `latest` if that is less. */
void clock_feed_fine(struct clock *clock, const struct fine_timing *packets, size_t count, struct time_mark *marks,
		     uint64_t latest);

/* Nanoseconds, or 0 where the trace has no time. */
uint64_t clock_now(const struct clock *clock);

/* The same, were the clock not `fine`. */
uint64_t clock_coarse_now(const struct clock *clock);
