/* SPDX-License-Identifier: MIT */
/*
 * libipt reads ahead and does not say which packet an instruction used. A follower walks the packets in step with
 * it, so that the clock sees exactly the timing packets that it sees under the fast engine, and so that decoding can
 * pick up from the right place after an error.
 */
#pragma once

#include "ptdecode/flow/clock.h"

struct follower {
	struct packet_reader reader;
	struct clock *clock;
	uint8_t address_bits;
	bool in_guest;
	uint64_t bits; /* of the last TNT */
	unsigned bits_left;
};

/* Moves past the next packet whose type is in `types`, a mask of 1 << type. False when there is none. */
bool follower_seek(struct follower *follower, uint32_t types, struct packet *ret);

/* Moves past what a branch of this kind uses, and returns whether it was taken. */
bool follower_branch(struct follower *follower, uint8_t branch);
