/* SPDX-License-Identifier: MIT */
/* Time within one segment, from its TSC, TMA, MTC, CYC and CBR packets. Both engines feed it the same packets. */
#pragma once

#include "ptdecode/flow/packet.h"
#include "ptdecode/input/trace.h"

/* Start one with the first three fields. */
struct clock {
	const struct trace_pt_setup *setup;
	uint64_t reference_tsc;
	bool fine; /* false ignores MTC and CYC, so that an engine may skip them */

	uint64_t tsc;           /* the estimate; it never goes back */
	uint64_t anchor_tsc;    /* at the last TSC or MTC packet */
	uint64_t cycles;        /* since then */
	uint64_t crystal_tsc;   /* at the crystal tick that the last TMA named; 0 before one */
	uint64_t crystal_ticks; /* from there to the last MTC */
	uint32_t last_mtc;
	uint32_t mtc_mask;          /* the bits of last_mtc that are known */
	uint32_t ticks_into_period; /* of that TMA, until an MTC follows it */
	uint8_t core_ratio;
};

/* Takes in a timing packet and returns true, or returns false for any other. */
bool clock_feed(struct clock *clock, const struct packet *packet);

/* Nanoseconds, or 0 where the trace has no time. */
uint64_t clock_now(const struct clock *clock);
