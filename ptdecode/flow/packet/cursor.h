/* SPDX-License-Identifier: MIT */
/*
 * libipt reads ahead and does not say which packet an instruction used. A cursor reads the packets in step with it, so
 * that the clock sees exactly the timing packets that it sees under the fast engine, and so that decoding can pick up
 * from the right place after an error. The fast engine takes one up only at a gap.
 */
#pragma once

#include "ptdecode/flow/packet/clock.h"

struct packet_cursor {
	struct packet_reader reader;
	struct clock *clock;
	uint8_t address_bits;
	bool in_guest;
	uint64_t bits; /* of the last TNT */
	unsigned bits_left;
	bool tnt_was_full;
	bool used_bit;         /* for the last branch, and not a TIP */
	uint32_t types_passed; /* a mask of 1 << type */
};

_Static_assert(PACKET_TYPES <= 32, "a mask must have room for every type");

/* Moves past the next packet whose type is in `types`, a mask of 1 << type. False when there is none. */
bool cursor_seek(struct packet_cursor *cursor, uint32_t types, struct packet *ret);

/* The next packet that is about the flow, and not about time or the CPU's state. A PAD when there is none. */
struct packet cursor_peek(const struct packet_cursor *cursor);

/*
 * A CPU may hold TIPs back until the TNT that it is working on is full, so that TNT can have bits that are due after
 * them. With the cursor just past a TIP: whether the packets show that the last TNT had none.
 */
bool cursor_tnt_ended_before_tip(const struct packet_cursor *cursor);

/* Moves past what a branch of this kind uses, and returns whether it was taken. */
bool cursor_branch(struct packet_cursor *cursor, uint8_t branch);
