/* SPDX-License-Identifier: MIT */
/* Makes up a program from a seed, and runs it down a random path on a model of a CPU that traces it. */
#pragma once

#include "tests/unit/flow/harness.h"

enum machine_feature {
	WITH_DEFERRED_TIPS = 1 << 0,
	WITH_LONG_TNT = 1 << 1,
	WITH_INTERRUPTS = 1 << 2,
	WITH_FILTER_EXITS = 1 << 3,
	WITH_TIMING = 1 << 4, /* and padding */
	WITH_DEEP_CALLS = 1 << 5,
	WITH_32_BIT_CODE = 1 << 6,
	WITH_PEBS = 1 << 7,
	WITH_OVERFLOWS = 1 << 8,
	WITH_PTWRITES = 1 << 9,
	WITH_TRANSACTIONS = 1 << 10,
	WITH_SHORT_SEGMENTS = 1 << 11, /* without it, their length goes by the seed */

	/* The fast engine hands the others to libipt. */
	FAST_FEATURES = WITH_TRANSACTIONS - 1,
	ALL_FEATURES = 2 * WITH_TRANSACTIONS - 1,
};

struct machine_run {
	struct code codes[2]; /* two mappings, with direct branches between them */
	struct encoder packets;
	VEC(uint64_t) ips;
	uint64_t taken;   /* conditional branches */
	uint64_t targets; /* the sum, over indirect jumps and calls, of the branch's address times its target */
	uint64_t overflows;
	uint64_t records; /* of PEBS */
	uint64_t ptwrites;
	bool has_time;
	bool needs_libipt;
};

void machine_run(uint32_t seed, unsigned features, size_t instructions, struct machine_run *ret);
void machine_run_free(struct machine_run *run);

/* xorshift; `state` must not be 0. */
uint32_t random_below(uint32_t *state, uint32_t limit);
