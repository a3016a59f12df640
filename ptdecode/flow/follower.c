/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/follower.h"

#include "ptdecode/flow/flow.h"

bool follower_seek(struct follower *follower, uint32_t types, struct packet *ret)
{
	while (packet_read(&follower->reader, ret) == PACKET_OK) {
		if (ret->type == PACKET_TNT) {
			follower->bits = ret->value;
			follower->bits_left = ret->extra;
		} else if (ret->type == PACKET_MODE_EXEC) {
			follower->address_bits = (uint8_t)ret->value;
		} else if (ret->type == PACKET_PIP) {
			follower->in_guest = ret->extra;
		} else {
			clock_feed(follower->clock, ret);
		}
		if (types >> ret->type & 1)
			return true;
	}
	return false;
}

bool follower_branch(struct follower *follower, uint8_t branch)
{
	struct packet packet;
	if (branch != FLOW_CONDITIONAL && branch != FLOW_RETURN) {
		follower_seek(follower, 1U << PACKET_TIP, &packet);
		return true;
	}
	if (!follower->bits_left)
		follower_seek(follower, 1U << PACKET_TNT | 1U << PACKET_TIP, &packet);
	return !follower->bits_left || follower->bits >> --follower->bits_left & 1;
}
