/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/simplify.h"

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
	bool after_overflow; /* or perhaps so: one may have come just before the PSB */
	bool in_compound;    /* a packet that was kept waits for the next one, so nothing may come between */
	bool drop_fup;
	bool fup_has_record_ip; /* the next FUP gives the address of the records before it */
	bool last_ip_dropped;   /* so the next address has to be spelled out */

	struct cpu_records *cpu_records;
	size_t placed;        /* how many of the records have their place in the flow */
	size_t flow_end;      /* in the copy, of the last packet that was neither padding nor timing */
	size_t interrupt_end; /* in the copy, of the last made-up interrupt */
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
		state->fup_has_record_ip = true;
		return false;
	case PACKET_EXSTOP:
	case PACKET_TRIG:
	case PACKET_BEP:
		state->drop_fup |= packet->binds_fup;
		state->fup_has_record_ip = packet->type != PACKET_TRIG;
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
		state->drop_fup = !state->in_header && !state->after_overflow && next_type(state->reader) == PACKET_FUP;
		state->fup_has_record_ip = true;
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

/*
 * Places the records that came since the last packet of the flow. `fup` is the next such packet if it is a FUP that may
 * give their address, or else NULL.
 */
static void place_cpu_records(struct simplifier *state, const struct packet *fup, size_t interrupt_end)
{
	for (bool at_fup = false; state->placed < state->cpu_records->list.count; state->placed++) {
		struct cpu_record *cpu_record = &state->cpu_records->list.items[state->placed];
		at_fup |= fup && cpu_record->awaits_fup;
		if (at_fup) {
			cpu_record->ip = fup->value;
			cpu_record->due = state->flow_end + 1;
			cpu_record->interrupt_end = interrupt_end;
		} else {
			cpu_record->due = state->flow_end;
			state->cpu_records->need_libipt |= state->tracing && state->flow_end != state->interrupt_end;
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
	const struct cpu_records *cpu_records = state->cpu_records;
	if (!packet_has_address(fup) || !state->fup_has_record_ip || state->placed == cpu_records->list.count ||
	    !VEC_LAST(&cpu_records->list)->awaits_fup)
		return;
	if (!state->tracing || state->in_header || state->in_compound) {
		VEC_LAST(&cpu_records->list)->ip = fup->value;
		return;
	}
	write_address(state, OPCODE_FUP, fup->value);
	write_address(state, OPCODE_TIP, fup->value);
	place_cpu_records(state, fup, state->size);
	state->flow_end = state->interrupt_end = state->size;
}

static bool take_out(struct simplifier *state, const struct packet *packet)
{
	if (packet->type == PACKET_FUP) {
		replace_fup(state, packet);
		return true;
	}
	size_t known = state->cpu_records->list.count;
	if (!cpu_records_feed(state->cpu_records, packet))
		return false;
	if (state->cpu_records->list.count > known)
		VEC_LAST(&state->cpu_records->list)->time = clock_now(&state->clock);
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
	place_cpu_records(state, is_fup && packet_has_address(packet) ? packet : NULL, 0);
	state->flow_end = state->size;
	state->in_compound = packet->binds_fup || packet->type == PACKET_MODE_EXEC || packet->type == PACKET_MODE_TSX ||
			     (is_fup && !state->in_compound);
	if (packet->type == PACKET_OVF)
		cpu_records_feed(state->cpu_records, packet);
}

int segment_simplify(struct segment *segment, const struct trace_pt_setup *setup)
{
	/* At worst, five bytes of EXSTOP and FUP become two whole addresses. */
	AUTO(freep) uint8_t *copy = malloc(4 * segment->size + SEGMENT_TAIL_SIZE);
	AUTO(cpu_records_freep) struct cpu_records *cpu_records = calloc(1, sizeof(*cpu_records));
	if (!copy || !cpu_records)
		return -ENOMEM;

	struct simplifier state = {
		.reader = { .next = segment->bytes, .end = segment->bytes + segment->size },
		.clock = segment_clock(segment, setup, true),
		.after_overflow = true,
		.copy = copy,
		.cpu_records = cpu_records,
	};
	struct packet packet;
	bool changed = false;
	while (packet_read(&state.reader, &packet) == PACKET_OK) {
		if (keeps(&state, &packet)) {
			copy_packet(&state, &packet);
			continue;
		}
		changed = true;
		if (!take_out(&state, &packet))
			return -ENOMEM;
	}
	if (!changed)
		return 0;
	place_cpu_records(&state, NULL, 0);
	cpu_records_seal(cpu_records);

	uint8_t *end = mempcpy(copy + state.size, state.reader.next, (size_t)(state.reader.end - state.reader.next));
	segment_write_tail(end);
	segment_release(segment);
	segment->size = (size_t)(end - copy);
	segment->bytes = segment->copy = TAKE(copy);
	segment->cpu_records = TAKE(cpu_records);
	return 1;
}
