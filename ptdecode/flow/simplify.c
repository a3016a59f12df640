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
	struct clock clock;
	uint8_t *copy;
	size_t size;

	bool in_header;
	bool tracing;
	bool after_overflow;
	bool in_compound; /* a packet that was kept waits for the next one, so nothing may come between */
	bool drop_fup;
	bool fup_is_place;    /* of the asides before it */
	bool last_ip_dropped; /* so the next address has to be spelled out */

	struct asides *asides;
	size_t placed;     /* how many of them */
	size_t flow_end;   /* in the copy, of the last packet that was neither padding nor timing */
	size_t marker_end; /* likewise, of the last made-up interrupt */
};

static bool is_filler(enum packet_type type)
{
	return type == PACKET_PAD || (type >= PACKET_TSC && type <= PACKET_CBR);
}

/* The next packet that is neither padding, timing nor event data. */
static enum packet_type next_type(struct packet_reader reader)
{
	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK)
		if (!is_filler(packet.type) && packet.type != PACKET_EVD)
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
		state->fup_is_place = true;
		return false;
	case PACKET_EXSTOP:
	case PACKET_TRIG:
	case PACKET_BEP:
		state->drop_fup |= packet->binds_fup;
		state->fup_is_place = packet->type != PACKET_TRIG;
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
		state->fup_is_place = true;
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

/* Settles the asides that came since the last packet of the flow. `fup` is the next such packet if it is their place.
 */
static void place_asides(struct simplifier *state, const struct packet *fup, size_t marker_end)
{
	for (bool at_fup = false; state->placed < state->asides->list.count; state->placed++) {
		struct aside *aside = &state->asides->list.items[state->placed];
		at_fup |= fup && aside->awaits_fup;
		if (at_fup) {
			aside->ip = fup->value;
			aside->due = state->flow_end + 1;
			aside->marker_end = marker_end;
		} else {
			aside->due = state->flow_end;
			state->asides->need_libipt |= state->tracing && state->flow_end != state->marker_end;
		}
	}
}

static void write_address(struct simplifier *state, uint8_t opcode, uint64_t address)
{
	state->size += packet_write_address(state->copy + state->size, opcode, address);
	state->last_ip_dropped = false;
}

static void replace_fup(struct simplifier *state, const struct packet *fup)
{
	const struct asides *asides = state->asides;
	if (!packet_has_address(fup) || !state->fup_is_place || state->placed == asides->list.count ||
	    !VEC_LAST(&asides->list)->awaits_fup)
		return;
	if (!state->tracing || state->in_header || state->in_compound) {
		VEC_LAST(&asides->list)->ip = fup->value;
		return;
	}
	write_address(state, OPCODE_FUP, fup->value);
	write_address(state, OPCODE_TIP, fup->value);
	place_asides(state, fup, state->size);
	state->flow_end = state->marker_end = state->size;
}

static bool set_aside(struct simplifier *state, const struct packet *packet)
{
	if (packet->type == PACKET_FUP) {
		replace_fup(state, packet);
		return true;
	}
	size_t known = state->asides->list.count;
	if (!asides_feed(state->asides, packet))
		return false;
	if (state->asides->list.count > known)
		VEC_LAST(&state->asides->list)->time = clock_now(&state->clock);
	return true;
}

static void copy_packet(struct simplifier *state, const struct packet *packet)
{
	const uint8_t *bytes = state->reader.next - packet->size;
	if (packet_has_address(packet) && state->last_ip_dropped) {
		write_address(state, *bytes, packet->value);
	} else {
		memcpy(state->copy + state->size, bytes, packet->size);
		state->size += packet->size;
	}
	if (clock_feed(&state->clock, packet) || packet->type == PACKET_PAD)
		return;

	bool is_fup = packet->type == PACKET_FUP && !state->in_header;
	place_asides(state, is_fup && packet_has_address(packet) ? packet : NULL, 0);
	state->flow_end = state->size;
	state->in_compound = packet->binds_fup || packet->type == PACKET_MODE_EXEC || packet->type == PACKET_MODE_TSX ||
			     (is_fup && !state->in_compound);
	if (packet->type == PACKET_OVF)
		asides_feed(state->asides, packet);
}

int segment_simplify(struct segment *segment, const struct trace_pt_setup *setup)
{
	/* At worst, five bytes of EXSTOP and FUP become two whole addresses. */
	AUTO(freep) uint8_t *copy = malloc(4 * segment->size + PSB_SIZE);
	AUTO(asides_freep) struct asides *asides = calloc(1, sizeof(*asides));
	if (!copy || !asides)
		return -ENOMEM;

	struct simplifier state = {
		.reader = { .next = segment->bytes, .end = segment->bytes + segment->size },
		.clock = { .setup = setup, .reference_tsc = segment->reference_tsc, .fine = true },
		.copy = copy,
		.asides = asides,
	};
	struct packet packet;
	bool changed = false;
	while (packet_read(&state.reader, &packet) == PACKET_OK) {
		if (keeps(&state, &packet)) {
			copy_packet(&state, &packet);
			continue;
		}
		changed = true;
		if (!set_aside(&state, &packet))
			return -ENOMEM;
	}
	if (!changed)
		return 0;
	place_asides(&state, NULL, 0);
	asides_seal(asides);

	uint8_t *end = mempcpy(copy + state.size, state.reader.next, (size_t)(state.reader.end - state.reader.next));
	memcpy(end, psb_pattern, PSB_SIZE);
	segment_release(segment);
	segment->size = (size_t)(end - copy);
	segment->bytes = segment->copy = TAKE(copy);
	segment->asides = TAKE(asides);
	return 1;
}
