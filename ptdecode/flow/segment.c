/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/segment.h"

void segment_release(struct segment *segment)
{
	if (segment->copy)
		asides_free(segment->asides);
	segment->asides = NULL;
	free(TAKE(segment->copy));
}

static bool is_status(enum packet_type type)
{
	switch (type) {
	case PACKET_PAD:
	case PACKET_MODE_EXEC:
	case PACKET_MODE_TSX:
	case PACKET_PIP:
	case PACKET_VMCS:
	case PACKET_MNT:
	case PACKET_TSC:
	case PACKET_TMA:
	case PACKET_MTC:
	case PACKET_CYC:
	case PACKET_CBR:
		return true;
	default:
		return false;
	}
}

/* Erratum BDM70: a PSB just before tracing comes on already has a FUP. It is tolerated on every CPU. */
static bool enable_follows(struct packet_reader reader)
{
	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK)
		if (!is_status(packet.type))
			return packet.type == PACKET_TIP_PGE;
	return false;
}

enum packet_status psb_header_read(struct packet_reader *reader, struct clock *clock, struct psb_header *ret)
{
	*ret = (struct psb_header){ .address_bits = 64 };
	struct packet packet;
	enum packet_status status = packet_read(reader, &packet);
	if (status != PACKET_OK)
		return status;

	while ((status = packet_read(reader, &packet)) == PACKET_OK && packet.type != PACKET_PSBEND) {
		if (packet.type == PACKET_FUP) {
			ret->tracing = packet.extra != IP_SUPPRESSED;
			ret->ip = packet.value;
		} else if (packet.type == PACKET_MODE_EXEC) {
			ret->address_bits = (uint8_t)packet.value;
			ret->has_mode = true;
		} else if (packet.type == PACKET_MODE_TSX) {
			ret->in_transaction = packet.value;
		} else if (packet.type == PACKET_PIP) {
			ret->in_guest = packet.extra;
		} else if (!clock_feed(clock, &packet) && !is_status(packet.type)) {
			return PACKET_INVALID;
		}
	}
	if (status == PACKET_OK && ret->tracing && enable_follows(*reader)) {
		ret->tracing = false;
		reader->last_ip = 0;
	}
	return status;
}
