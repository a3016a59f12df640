/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/packet.h"

#include <emmintrin.h>
#include <string.h>

#include "base/macro.h"

const uint8_t psb_pattern[PSB_SIZE] = { 0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,
					0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82 };

enum {
	BINDS_FUP = 0x80,
	MAX_CYC_SIZE = 9,
};

static const char *const type_names[PACKET_TYPES] = {
	[PACKET_PAD] = "pad",           [PACKET_TNT] = "tnt",
	[PACKET_TIP] = "tip",           [PACKET_TIP_PGE] = "tip.pge",
	[PACKET_TIP_PGD] = "tip.pgd",   [PACKET_FUP] = "fup",
	[PACKET_PSB] = "psb",           [PACKET_PSBEND] = "psbend",
	[PACKET_OVF] = "ovf",           [PACKET_MODE_EXEC] = "mode.exec",
	[PACKET_MODE_TSX] = "mode.tsx", [PACKET_PIP] = "pip",
	[PACKET_VMCS] = "vmcs",         [PACKET_STOP] = "stop",
	[PACKET_TSC] = "tsc",           [PACKET_TMA] = "tma",
	[PACKET_MTC] = "mtc",           [PACKET_CYC] = "cyc",
	[PACKET_CBR] = "cbr",           [PACKET_PTW] = "ptw",
	[PACKET_MNT] = "mnt",           [PACKET_EXSTOP] = "exstop",
	[PACKET_MWAIT] = "mwait",       [PACKET_PWRE] = "pwre",
	[PACKET_PWRX] = "pwrx",         [PACKET_CFE] = "cfe",
	[PACKET_EVD] = "evd",           [PACKET_TRIG] = "trig",
	[PACKET_BBP] = "bbp",           [PACKET_BIP] = "bip",
	[PACKET_BEP] = "bep",
};

const char *packet_type_name(enum packet_type type)
{
	return type_names[type];
}

/* Takes a packet of `header` bytes and then a little-endian payload, which becomes its value. */
static inline enum packet_status take(const struct packet_reader *reader, struct packet *packet, enum packet_type type,
				      unsigned header, unsigned payload)
{
	size_t available = (size_t)(reader->end - reader->next);
	if (available < header + payload)
		return PACKET_END;

	*packet = (struct packet){ .type = type, .size = header + payload };
	if (payload && available >= header + sizeof(packet->value)) {
		memcpy(&packet->value, reader->next + header, sizeof(packet->value));
		packet->value &= UINT64_MAX >> (64 - 8 * payload);
	} else {
		memcpy(&packet->value, reader->next + header, payload);
	}
	return PACKET_OK;
}

/* The highest set bit only marks where the branch bits start. */
static enum packet_status strip_stop_bit(struct packet *packet)
{
	if (!packet->value)
		return PACKET_INVALID;
	packet->extra = 63 - (unsigned)__builtin_clzll(packet->value);
	packet->value ^= 1ULL << packet->extra;
	return PACKET_OK;
}

static enum packet_status read_address(struct packet_reader *reader, struct packet *packet, enum packet_type type)
{
	static const int8_t payload_sizes[8] = { 0, 2, 4, 6, 6, -1, 8, -1 };
	unsigned form = *reader->next >> IP_FORM_SHIFT;
	if (payload_sizes[form] < 0)
		return PACKET_INVALID;
	if (take(reader, packet, type, 1, (unsigned)payload_sizes[form]) != PACKET_OK)
		return PACKET_END;

	packet->extra = form;
	if (form == IP_SUPPRESSED)
		return PACKET_OK;
	if (form == IP_SIGN_EXTEND_48)
		packet->value = (uint64_t)((int64_t)(packet->value << 16) >> 16);
	else if (form != IP_FULL)
		packet->value |= reader->last_ip & UINT64_MAX << 8 * payload_sizes[form];
	reader->last_ip = packet->value;
	return PACKET_OK;
}

static enum packet_status read_cyc(const struct packet_reader *reader, struct packet *packet)
{
	const uint8_t *byte = reader->next;
	*packet = (struct packet){ .type = PACKET_CYC, .size = 1, .value = *byte >> 3 };
	for (bool more = *byte & 4; more; more = *byte & 1) {
		if (++byte == reader->end)
			return PACKET_END;
		if (packet->size == MAX_CYC_SIZE)
			return PACKET_INVALID;
		packet->value |= (uint64_t)(*byte >> 1) << (7 * packet->size++ - 2);
	}
	return PACKET_OK;
}

static enum packet_status read_mode(const struct packet_reader *reader, struct packet *packet)
{
	static const uint8_t address_bits[4] = { 16, 64, 32, 0 };
	if (take(reader, packet, PACKET_MODE_EXEC, 1, 1) != PACKET_OK)
		return PACKET_END;

	uint64_t payload = packet->value;
	if (payload >> 5 == 1) {
		packet->type = PACKET_MODE_TSX;
		packet->value = payload & 1;
		packet->extra = payload >> 1 & 1;
		return PACKET_OK;
	}
	packet->value = address_bits[payload & 3];
	packet->extra = payload >> 2 & 1;
	return payload >> 5 == 0 && packet->value ? PACKET_OK : PACKET_INVALID;
}

static enum packet_status read_trig(const struct packet_reader *reader, struct packet *packet)
{
	enum {
		HAS_COUNT = 0x40
	};
	if (take(reader, packet, PACKET_TRIG, 2, 1) != PACKET_OK ||
	    (reader->next[1] & HAS_COUNT && take(reader, packet, PACKET_TRIG, 2, 3) != PACKET_OK))
		return PACKET_END;
	packet->extra = (uint32_t)(packet->value >> 8);
	packet->value &= 0xff;
	packet->binds_fup = reader->next[1] & BINDS_FUP;
	return PACKET_OK;
}

/* The packets that start with 0x02, by their second byte. */
static const struct {
	uint8_t type;
	uint8_t header;
	uint8_t payload;
	bool binds_fup;
} extended_layouts[256] = {
	[0x03] = { PACKET_CBR, 2, 2, false },        [0x12] = { PACKET_PTW, 2, 4, false },
	[0x13] = { PACKET_CFE, 3, 1, false },        [0x22] = { PACKET_PWRE, 2, 2, false },
	[0x23] = { PACKET_PSBEND, 2, 0, false },     [0x32] = { PACKET_PTW, 2, 8, false },
	[0x33] = { PACKET_BEP, 2, 0, false },        [0x43] = { PACKET_PIP, 2, 6, false },
	[0x53] = { PACKET_EVD, 3, 8, false },        [0x62] = { PACKET_EXSTOP, 2, 0, false },
	[0x63] = { PACKET_BBP, 2, 1, false },        [0x73] = { PACKET_TMA, 2, 5, false },
	[0x82] = { PACKET_PSB, PSB_SIZE, 0, false }, [0x83] = { PACKET_STOP, 2, 0, false },
	[0x92] = { PACKET_PTW, 2, 4, true },         [0xa2] = { PACKET_PWRX, 2, 5, false },
	[0xa3] = { PACKET_TNT, 2, 6, false },        [0xb2] = { PACKET_PTW, 2, 8, true },
	[0xb3] = { PACKET_BEP, 2, 0, true },         [0xc2] = { PACKET_MWAIT, 2, 8, false },
	[0xc3] = { PACKET_MNT, 3, 8, false },        [0xc8] = { PACKET_VMCS, 2, 5, false },
	[0xe2] = { PACKET_EXSTOP, 2, 0, true },      [0xf3] = { PACKET_OVF, 2, 0, false },
};

static enum packet_status read_extended(struct packet_reader *reader, struct packet *packet)
{
	const uint8_t *bytes = reader->next;
	if (reader->end - bytes < 2)
		return PACKET_END;
	const typeof(extended_layouts[0]) *layout = &extended_layouts[bytes[1]];
	if (!layout->header)
		return PACKET_INVALID;
	if (take(reader, packet, layout->type, layout->header, layout->payload) != PACKET_OK)
		return PACKET_END;
	packet->binds_fup = layout->binds_fup;

	uint64_t payload = packet->value;
	switch (packet->type) {
	case PACKET_PSB:
		if (memcmp(bytes, psb_pattern, PSB_SIZE) != 0)
			return PACKET_INVALID;
		reader->last_ip = 0;
		reader->block_item_size = 0;
		break;
	case PACKET_OVF:
		reader->last_ip = 0;
		reader->block_item_size = 0;
		break;
	case PACKET_TNT:
		return strip_stop_bit(packet);
	case PACKET_PIP:
		packet->value = payload >> 1 << 5;
		packet->extra = payload & 1;
		break;
	case PACKET_VMCS:
		packet->value <<= 12;
		break;
	case PACKET_TMA:
		packet->value &= 0xffff;
		packet->extra = payload >> 24 & 0x1ff;
		break;
	case PACKET_CBR:
		packet->value &= 0xff;
		break;
	case PACKET_PTW:
		packet->extra = layout->payload;
		break;
	case PACKET_MNT:
		return bytes[2] == 0x88 ? PACKET_OK : PACKET_INVALID;
	case PACKET_CFE:
		packet->binds_fup = bytes[2] & BINDS_FUP;
		packet->extra = bytes[2] & 0x1f;
		break;
	case PACKET_EVD:
		packet->extra = bytes[2] & 0x3f;
		break;
	case PACKET_BBP:
		packet->value &= 0x1f;
		packet->extra = reader->block_item_size = payload & 0x80 ? 4 : 8;
		break;
	case PACKET_BEP:
		reader->block_item_size = 0;
		break;
	default:
		break;
	}
	return PACKET_OK;
}

static enum packet_status read_even_opcode(struct packet_reader *reader, struct packet *packet)
{
	uint8_t opcode = *reader->next;
	if (opcode == OPCODE_EXTENDED)
		return read_extended(reader, packet);

	if (opcode == OPCODE_PAD) {
		*packet = (struct packet){ .type = PACKET_PAD, .size = 1 };
		while (reader->next + packet->size < reader->end && reader->next[packet->size] == OPCODE_PAD &&
		       packet->size < UINT32_MAX)
			packet->size++;
		return PACKET_OK;
	}

	if (reader->block_item_size && (opcode & 7) == 4) {
		enum packet_status status = take(reader, packet, PACKET_BIP, 1, reader->block_item_size);
		packet->extra = opcode >> 3;
		return status;
	}

	*packet = (struct packet){ .type = PACKET_TNT, .size = 1, .value = opcode >> 1 };
	return strip_stop_bit(packet);
}

static enum packet_status read_any(struct packet_reader *reader, struct packet *packet)
{
	uint8_t opcode = *reader->next;
	if (!(opcode & 1))
		return read_even_opcode(reader, packet);
	if ((opcode & OPCODE_CYC) == OPCODE_CYC)
		return read_cyc(reader, packet);

	switch (opcode & OPCODE_IP_MASK) {
	case OPCODE_TIP:
		return read_address(reader, packet, PACKET_TIP);
	case OPCODE_TIP_PGE:
		return read_address(reader, packet, PACKET_TIP_PGE);
	case OPCODE_TIP_PGD:
		return read_address(reader, packet, PACKET_TIP_PGD);
	case OPCODE_FUP:
		return read_address(reader, packet, PACKET_FUP);
	default:
		break;
	}

	switch (opcode) {
	case OPCODE_TSC:
		return take(reader, packet, PACKET_TSC, 1, 7);
	case OPCODE_MTC:
		return take(reader, packet, PACKET_MTC, 1, 1);
	case OPCODE_MODE:
		return read_mode(reader, packet);
	case OPCODE_TRIG:
		return read_trig(reader, packet);
	default:
		return PACKET_INVALID;
	}
}

enum packet_status packet_read(struct packet_reader *reader, struct packet *ret)
{
	if (reader->next >= reader->end)
		return PACKET_END;
	enum packet_status status = read_any(reader, ret);
	if (status == PACKET_OK)
		reader->next += ret->size;
	return status;
}

size_t packet_write_address(uint8_t *out, uint8_t opcode, uint64_t address)
{
	bool canonical = (uint64_t)((int64_t)(address << 16) >> 16) == address;
	size_t payload = canonical ? 6 : 8;
	out[0] = (uint8_t)((opcode & OPCODE_IP_MASK) | (canonical ? IP_SIGN_EXTEND_48 : IP_FULL) << IP_FORM_SHIFT);
	memcpy(out + 1, &address, payload);
	return 1 + payload;
}

/* Whether any of the 16 four-byte words in 64 bytes is a piece of a PSB. Every PSB covers three such words. */
static inline bool may_touch_psb(const uint8_t *bytes)
{
	const __m128i even = _mm_set1_epi16((short)0x8202), odd = _mm_set1_epi16(0x0282);
	__m128i found = _mm_setzero_si128();
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++) {
		__m128i words = _mm_loadu_si128((const __m128i *)bytes + i);
		found = _mm_or_si128(found, _mm_or_si128(_mm_cmpeq_epi32(words, even), _mm_cmpeq_epi32(words, odd)));
	}
	return _mm_movemask_epi8(found);
}

/* The first PSB that lies in the 32 bytes from `at`, or NULL. */
static inline const uint8_t *psb_starting_in(const uint8_t *at)
{
	uint32_t firsts = 0, seconds = 0;
	for (int i = 0; i < 2; i++) {
		__m128i bytes = _mm_loadu_si128((const __m128i *)at + i);
		firsts |= (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(0x02))) << 16 * i;
		seconds |= (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)0x82))) << 16 * i;
	}
	uint32_t runs = firsts & seconds >> 1;
	for (int length = 2; length < PSB_SIZE; length *= 2)
		runs &= runs >> length;
	return runs ? at + __builtin_ctz(runs) : NULL;
}

const uint8_t *packet_find_psb(const uint8_t *begin, const uint8_t *end)
{
	enum {
		WINDOW_SIZE = 64,
		READ_AHEAD = 2048, /* the processor's own stops at the end of each page */
	};
	const uint8_t *psb = NULL, *window = begin;
	for (; !psb && end - window >= WINDOW_SIZE + PSB_SIZE; window += WINDOW_SIZE) {
		__builtin_prefetch(window + READ_AHEAD);
		/* A PSB that starts in the window covers one of these words. */
		if (LIKELY(!may_touch_psb(window + 4)))
			continue;
		for (const uint8_t *at = window; !psb && at < window + WINDOW_SIZE; at += PSB_SIZE)
			psb = psb_starting_in(at);
	}
	if (!psb && window < end)
		psb = memmem(window, (size_t)(end - window), psb_pattern, PSB_SIZE);

	/* A payload just before the PSB may end in the same two bytes: the packet is the last 16 of the run. */
	while (psb && end - psb >= PSB_SIZE + 2 && memcmp(psb + PSB_SIZE, psb_pattern, 2) == 0)
		psb += 2;
	return psb;
}
