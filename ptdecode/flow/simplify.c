/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/simplify.h"

#include <errno.h>
#include <string.h>

/* The event-trace types that happen at an instruction. The others interrupt the flow, and share that FUP with it. */
enum {
	CFE_IRET = 0x02,
	CFE_RSM = 0x04,
	CFE_VM_ENTRY = 0x07,
	CFE_UIRET = 0x0d,
	CFE_SOFTWARE_INTERRUPT = 0x0e,
	CFE_SYSCALL = 0x0f,
};

struct simplifier {
	struct packet_reader reader;
	bool in_header;
	bool tracing;
	bool after_overflow;
	bool drop_fup;
	bool last_ip_dropped; /* so the next address has to be spelled out */
};

/* The next packet that is neither padding, timing nor event data. */
static enum packet_type next_type(struct packet_reader reader)
{
	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK)
		if (packet.type != PACKET_PAD && packet.type != PACKET_EVD &&
		    (packet.type < PACKET_TSC || packet.type > PACKET_CBR))
			return packet.type;
	return PACKET_PAD;
}

static bool is_at_instruction(uint32_t cfe_type)
{
	return cfe_type == CFE_IRET || cfe_type == CFE_RSM || cfe_type == CFE_VM_ENTRY || cfe_type == CFE_UIRET ||
	       cfe_type == CFE_SOFTWARE_INTERRUPT || cfe_type == CFE_SYSCALL;
}

static bool keeps(struct simplifier *state, const struct packet *packet)
{
	switch (packet->type) {
	case PACKET_CFE:
		state->drop_fup = packet->binds_fup && (!state->tracing || is_at_instruction(packet->extra));
		return false;
	case PACKET_EXSTOP:
	case PACKET_TRIG:
	case PACKET_BEP:
		state->drop_fup |= packet->binds_fup;
		return false;
	case PACKET_MWAIT:
	case PACKET_PWRE:
	case PACKET_PWRX:
	case PACKET_MNT:
	case PACKET_EVD:
	case PACKET_BBP:
	case PACKET_BIP:
		return false;
	case PACKET_MODE_EXEC:
		/* With a FUP, it only reports a change of the interrupt flag. */
		state->drop_fup = !state->in_header && next_type(state->reader) == PACKET_FUP;
		return !state->drop_fup;
	case PACKET_FUP:
		if (TAKE_AND_SET(state->drop_fup, false)) {
			state->last_ip_dropped = true;
			return false;
		}
		state->tracing |= state->in_header || state->after_overflow;
		state->after_overflow = false;
		return true;
	case PACKET_PSB:
	case PACKET_PSBEND:
		state->in_header = packet->type == PACKET_PSB;
		return true;
	case PACKET_OVF:
		state->in_header = state->tracing = state->drop_fup = false;
		state->after_overflow = true;
		return true;
	case PACKET_TIP_PGE:
	case PACKET_TIP_PGD:
		state->tracing = packet->type == PACKET_TIP_PGE;
		state->after_overflow = false;
		return true;
	default:
		return true;
	}
}

static bool has_address(const struct packet *packet)
{
	return packet->type >= PACKET_TIP && packet->type <= PACKET_FUP && packet->extra != IP_SUPPRESSED;
}

int segment_simplify(struct segment *segment)
{
	/* Each address that is spelled out grows by less than twice what was dropped before it. */
	AUTO(freep) uint8_t *copy = malloc(3 * segment->size + PSB_SIZE);
	if (!copy)
		return -ENOMEM;

	struct simplifier state = { .reader = { .next = segment->bytes, .end = segment->bytes + segment->size } };
	struct packet packet;
	uint8_t *out = copy;
	bool changed = false;
	while (packet_read(&state.reader, &packet) == PACKET_OK) {
		const uint8_t *bytes = state.reader.next - packet.size;
		if (!keeps(&state, &packet))
			changed = true;
		else if (has_address(&packet) && TAKE_AND_SET(state.last_ip_dropped, false))
			out += packet_write_address(out, *bytes, packet.value);
		else
			out = mempcpy(out, bytes, packet.size);
	}
	if (!changed)
		return 0;

	out = mempcpy(out, state.reader.next, (size_t)(state.reader.end - state.reader.next));
	memcpy(out, psb_pattern, PSB_SIZE);
	free(segment->copy);
	segment->size = (size_t)(out - copy);
	segment->bytes = segment->copy = TAKE(copy);
	return 1;
}
