/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/libipt/input.h"

#include <string.h>

enum {
	MODE_SIZE = 2,
	/* Before the copy: a PSB, MODE.Exec, FUP, PSBEND and TNT, and room for an address to grow. */
	HEADROOM = PSB_SIZE + MODE_SIZE + 2 * MAX_ADDRESS_PACKET_SIZE + 2 + LONG_TNT_SIZE,
	/* After it, for a FUP and a TIP.PGD, and for libipt's habit of reading past the end. */
	TAILROOM = MAX_ADDRESS_PACKET_SIZE + 1 + 2 * PSB_SIZE,
};

static void prepend(struct libipt_input *input, const void *bytes, size_t size)
{
	input->begin -= size;
	memcpy(input->begin, bytes, size);
}

static void prepend_address(struct libipt_input *input, uint8_t opcode, uint64_t ip)
{
	uint8_t packet[MAX_ADDRESS_PACKET_SIZE];
	prepend(input, packet, packet_write_address(packet, opcode, ip));
}

static void prepend_psb(struct libipt_input *input, uint8_t address_bits)
{
	prepend(input, (uint8_t[]){ OPCODE_MODE, address_bits == 64 ? 1 : address_bits == 32 ? 2 : 0 }, MODE_SIZE);
	prepend(input, psb_pattern, PSB_SIZE);
}

/* Whether the packets from the reader on leave tracing on. */
static bool ends_tracing(struct packet_reader reader, bool tracing)
{
	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK) {
		if (packet.type == PACKET_TIP_PGD || packet.type == PACKET_OVF)
			tracing = false;
		else if (packet.type == PACKET_TIP_PGE || packet.type == PACKET_TIP || packet.type == PACKET_FUP)
			tracing = true;
	}
	return tracing && reader.next == reader.end;
}

/* libipt gives up on the flow when a TMA or CBR does not fit its own clock, which nothing here uses. */
static void pad_over_calibration(uint8_t *bytes, size_t size)
{
	struct packet_reader reader = { .next = bytes, .end = bytes + size };
	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK)
		if (packet.type == PACKET_TMA || packet.type == PACKET_CBR)
			memset(bytes + (reader.next - bytes) - packet.size, OPCODE_PAD, packet.size);
}

bool libipt_input_init(struct libipt_input *input, const struct segment *segment, const struct psb_header *header,
		       struct packet_reader after_header)
{
	*input = (struct libipt_input){ .segment = segment, .buffer = calloc(1, HEADROOM + segment->size + TAILROOM) };
	if (!input->buffer)
		return false;
	input->begin = input->buffer + HEADROOM;
	input->end = mempcpy(input->begin, segment->bytes, segment->size);
	pad_over_calibration(input->begin, segment->size);

	/* An interrupt at the next PSB's address makes libipt stop there. */
	if (segment->has_end_ip && ends_tracing(after_header, header->tracing)) {
		input->end += packet_write_address(input->end, OPCODE_FUP, segment->end_ip);
		*input->end++ = OPCODE_TIP_PGD;
	}
	if (!header->has_mode) {
		input->begin += PSB_SIZE;
		prepend_psb(input, header->address_bits);
	}
	return true;
}

static void begin_at(struct libipt_input *input, const uint8_t *in_segment)
{
	input->begin = input->buffer + HEADROOM + (in_segment - input->segment->bytes);
}

/* The made-up FUP changes the last address, so the next one must not depend on that. */
static void spell_out_next_address(struct libipt_input *input, struct packet_reader reader)
{
	const uint8_t *first = reader.next;
	struct packet packet;
	while (packet_read(&reader, &packet) == PACKET_OK) {
		if (!packet_has_address(&packet))
			continue;
		const uint8_t *bytes = reader.next - packet.size;
		begin_at(input, reader.next);
		prepend_address(input, *bytes, packet.value);
		prepend(input, first, (size_t)(bytes - first));
		pad_over_calibration(input->begin, (size_t)(bytes - first));
		return;
	}
}

void libipt_input_restart(struct libipt_input *input, const struct packet_cursor *cursor, bool tracing, uint64_t ip)
{
	begin_at(input, cursor->reader.next);
	spell_out_next_address(input, cursor->reader);
	if (cursor->bits_left) {
		uint64_t stop_bit = 1ULL << cursor->bits_left;
		uint64_t long_tnt = (stop_bit | (cursor->bits & (stop_bit - 1))) << 16 | 0xa300 | OPCODE_EXTENDED;
		prepend(input, &long_tnt, LONG_TNT_SIZE);
	}
	prepend(input, (uint8_t[]){ OPCODE_EXTENDED, 0x23 }, 2);
	if (tracing)
		prepend_address(input, OPCODE_FUP, ip);
	prepend_psb(input, cursor->address_bits);
}

void libipt_input_free(struct libipt_input *input)
{
	free(input->buffer);
}
