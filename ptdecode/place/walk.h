/* SPDX-License-Identifier: MIT */
/*
 * Evidence for a load address from the flow. From an address that the trace names, the code is followed by the TNT
 * bits as far as the next address. Other code soon wants a bit where there is an address, or the reverse.
 */
#pragma once

#include "ptdecode/image/unplaced.h"
#include "ptdecode/place/addresses.h"

enum {
	WALK_REMEMBERED_BRANCHES = 1024
};

/* Start one with its first four fields, for each place that is tried. */
struct walk {
	struct image *image;
	unsigned address_bits;
	uint64_t bias;
	uint64_t *steps_left; /* shared by all places, so that the search ends */

	/* A loop is not evidence again each time round. */
	struct credited_branch {
		uint32_t key; /* its address, inverted where it ends a walk */
		uint32_t times;
	} credited[WALK_REMEMBERED_BRANCHES];
};

/*
 * Roughly by how many bits the agreement from here on beats chance. A disagreement is only a few below 0, since a
 * CPU that defers TIPs causes some in the right code too.
 */
int walk_from(struct walk *walk, const struct sighting *sighting);
