/* SPDX-License-Identifier: MIT */
/*
 * Evidence for a load address from the control flow. From a traced address, the code is followed by the TNT bits as far
 * as the next packet with an address. The wrong code soon needs a TNT bit where the trace has a TIP, or the reverse.
 */
#pragma once

#include "ptdecode/image/unplaced.h"
#include "ptdecode/place/addresses.h"

enum {
	CHECK_REMEMBERED_BRANCHES = 1024
};

/* Fill in the first four members and zero the rest, for each load address that is tried. */
struct flow_check {
	struct image *image;
	unsigned address_bits;
	uint64_t bias;
	uint64_t *instructions_left; /* shared by all load addresses, so that the search ends */

	/* The branches that have scored, so that a loop does not score again each time round. */
	struct credited_branch {
		uint32_t key; /* its address, inverted where it ends a check */
		uint32_t times;
	} credited[CHECK_REMEMBERED_BRANCHES];
};

/*
 * Roughly by how many bits the agreement of code and packets, from `traced` on, beats chance. A disagreement scores
 * only a little below 0, since a CPU that defers TIPs causes some in the right code too.
 */
int flow_check_from(struct flow_check *check, const struct traced_address *traced);
