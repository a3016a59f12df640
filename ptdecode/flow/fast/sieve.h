/* SPDX-License-Identifier: MIT */
/* Copies the packets that an inner loop takes out from among padding and timing, up to the first of another kind. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/flow/packet/clock.h"

enum {
	SIEVE_ROOM = 4096,
	SIEVE_TIMING_ROOM = 2048,
};

/* What a sieve may pass, beside padding, short TNTs and the usual TIPs. */
enum sieve_passes {
	SIEVE_TIMING = 1 << 0, /* MTC and CYC, which are not copied */
	SIEVE_LONG_TNTS = 1 << 1,
	SIEVE_EXITS = 1 << 2, /* TIP.PGD and TIP.PGE, with the usual addresses */
};

struct sieve {
	/* At a packet. Afterwards at the first that was not consumed, or past `end` if the last was cut short. */
	const uint8_t *next;
	const uint8_t *end; /* a PSB */
	unsigned passes;

	uint8_t *out; /* SIEVE_ROOM bytes, of which at least PSB_SIZE stay free */
	size_t size;  /* of what `out` holds */

	struct fine_timing *timings; /* NULL, or SIEVE_TIMING_ROOM for the timing packets; never with SIEVE_EXITS */
	size_t timing_count;
	uint32_t branch; /* with `timings`: the number of the next, counting each TNT bit and each TIP */
};

void sieve_run(struct sieve *sieve, enum flow_vectors vectors);
