/* SPDX-License-Identifier: MIT */
/* Copies short TNTs and the usual TIPs out from among padding and timing, up to the first packet of another kind. */
#pragma once

#include "ptdecode/flow/packet.h"

enum {
	SIEVE_ROOM = 4096
};

struct sieve {
	/* A packet; afterwards the first that was left, which is past `end` if one was cut short. */
	const uint8_t *next;
	const uint8_t *end; /* a PSB */
	bool drops_timing;  /* false stops at an MTC or CYC */

	uint8_t *out; /* SIEVE_ROOM bytes, of which at least PSB_SIZE stay free */
	size_t size;  /* of what is there */
};

void sieve_run(struct sieve *sieve, bool has_avx2);
