/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/cursor.h"

#include "base/macro.h"
#include "ptdecode/flow/flow.h"

bool cursor_seek(struct packet_cursor *cursor, uint32_t types, struct packet *ret)
{
	while (packet_read(&cursor->reader, ret) == PACKET_OK) {
		if (ret->type == PACKET_TNT) {
			cursor->bits = ret->value;
			cursor->bits_left = ret->extra;
			cursor->tnt_was_full = ret->extra == (ret->size == 1 ? SHORT_TNT_BITS : LONG_TNT_BITS);
		} else if (ret->type == PACKET_MODE_EXEC) {
			cursor->address_bits = (uint8_t)ret->value;
		} else if (ret->type == PACKET_PIP) {
			cursor->in_guest = ret->extra;
		} else {
			clock_feed(cursor->clock, ret);
		}
		cursor->types_passed |= 1U << ret->type;
		if (types >> ret->type & 1)
			return true;
	}
	return false;
}

struct packet cursor_peek(const struct packet_cursor *cursor)
{
	struct packet_reader reader = cursor->reader;
	struct packet packet;
	bool fup_is_bound = false;
	while (packet_read(&reader, &packet) == PACKET_OK) {
		if (packet.type == PACKET_FUP && TAKE_AND_SET(fup_is_bound, false))
			continue;
		if ((packet.type >= PACKET_TNT && packet.type <= PACKET_OVF) || packet.type == PACKET_PTW)
			return packet;
		fup_is_bound |= packet.type == PACKET_MODE_TSX && !packet.extra;
	}
	return (struct packet){ .type = PACKET_PAD };
}

/* A TNT that is not full was forced out. If another follows its TIPs at once, then it was by one of those. */
bool cursor_tnt_ended_before_tip(const struct packet_cursor *cursor)
{
	struct packet_reader reader = cursor->reader;
	struct packet packet;
	while (!cursor->tnt_was_full && packet_read(&reader, &packet) == PACKET_OK)
		if (packet.type != PACKET_PAD && packet.type != PACKET_CYC)
			return packet.type == PACKET_TNT;
	return false;
}

bool cursor_branch(struct packet_cursor *cursor, uint8_t branch)
{
	struct packet packet;
	cursor->used_bit = false;
	if (branch != FLOW_CONDITIONAL && branch != FLOW_RETURN) {
		cursor_seek(cursor, 1U << PACKET_TIP, &packet);
		return true;
	}
	if (!cursor->bits_left)
		cursor_seek(cursor, 1U << PACKET_TNT | 1U << PACKET_TIP, &packet);
	cursor->used_bit = cursor->bits_left;
	return !cursor->bits_left || cursor->bits >> --cursor->bits_left & 1;
}
