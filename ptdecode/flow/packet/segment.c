/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/segment.h"

void segment_release(struct segment *segment)
{
	if (segment->copy)
		cpu_records_free(segment->cpu_records);
	segment->cpu_records = NULL;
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

/* Moves past the next packet that is not a status, and returns it: a PAD when there is none. */
static struct packet next_flow_packet(struct packet_reader *reader)
{
	struct packet packet;
	while (packet_read(reader, &packet) == PACKET_OK)
		if (!is_status(packet.type))
			return packet;
	return (struct packet){ .type = PACKET_PAD };
}

/* Takes in a status packet, or returns false for any other. */
static bool take_status(struct psb_header *header, struct clock *clock, const struct packet *packet)
{
	if (packet->type == PACKET_MODE_EXEC) {
		header->address_bits = (uint8_t)packet->value;
		header->has_mode = true;
	} else if (packet->type == PACKET_MODE_TSX) {
		header->in_transaction = packet->value;
	} else if (packet->type == PACKET_PIP) {
		header->in_guest = packet->extra;
	}
	return clock_feed(clock, packet) || is_status(packet->type);
}

/*
 * A PSB may come between an OVF and the FUP that says where the flow goes on. With tracing off a FUP can be nothing
 * else. If the PSB has named that address already, the FUP is an interrupt only if a TIP or TIP.PGD follows.
 */
static void read_end_of_overflow(struct packet_reader *reader, struct clock *clock, struct psb_header *header)
{
	struct packet_reader ahead = *reader;
	struct clock later_clock = *clock;
	struct psb_header later = *header;
	struct packet packet;
	do {
		if (packet_read(&ahead, &packet) != PACKET_OK || packet.type == PACKET_MODE_TSX ||
		    (packet.type == PACKET_MODE_EXEC && header->tracing))
			return;
	} while (take_status(&later, &later_clock, &packet));
	if (packet.type != PACKET_FUP || packet.extra == IP_SUPPRESSED)
		return;

	struct packet_reader further = ahead;
	enum packet_type next = next_flow_packet(&further).type;
	if (header->tracing && (packet.value != header->ip || (next != PACKET_TNT && next != PACKET_FUP)))
		return;
	later.tracing = later.ends_overflow = true;
	later.ip = packet.value;
	*header = later;
	*reader = ahead;
	*clock = later_clock;
}

enum packet_status psb_header_read(struct packet_reader *reader, struct clock *clock, struct psb_header *ret)
{
	*ret = (struct psb_header){ .address_bits = 64 };
	struct packet packet;
	enum packet_status status = packet_read(reader, &packet);
	if (status != PACKET_OK)
		return status;

	while ((status = packet_read(reader, &packet)) == PACKET_OK && packet.type != PACKET_PSBEND) {
		if (packet.type == PACKET_FUP && !ret->tracing) {
			ret->tracing = packet.extra != IP_SUPPRESSED;
			ret->ip = packet.value;
		} else if (!take_status(ret, clock, &packet)) {
			return PACKET_INVALID;
		}
	}
	if (status != PACKET_OK)
		return status;

	/* Erratum BDM70: a PSB just before tracing comes on already has a FUP. It is tolerated on every CPU. */
	struct packet_reader ahead = *reader;
	enum packet_type next = next_flow_packet(&ahead).type;
	if (next == PACKET_FUP) {
		read_end_of_overflow(reader, clock, ret);
	} else if (next == PACKET_TIP_PGE && ret->tracing) {
		ret->tracing = false;
		reader->last_ip = 0;
	}
	return PACKET_OK;
}
