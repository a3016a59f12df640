/* SPDX-License-Identifier: MIT */
/* Intel PT packets, one at a time, including those that libipt does not know. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
	PSB_SIZE = 16,
	MAX_ADDRESS_PACKET_SIZE = 9,
	SHORT_TNT_BITS = 6,
	LONG_TNT_BITS = 47,
	LONG_TNT_SIZE = 8,
};

extern const uint8_t psb_pattern[PSB_SIZE];

/* First bytes. Any other even byte is a short TNT. */
enum {
	OPCODE_PAD = 0x00,
	OPCODE_EXTENDED = 0x02,
	OPCODE_CYC = 0x03, /* the low two bits */
	OPCODE_TSC = 0x19,
	OPCODE_MTC = 0x59,
	OPCODE_MODE = 0x99,
	OPCODE_TRIG = 0xd9,
	SECOND_OF_LONG_TNT = 0xa3,

	OPCODE_IP_MASK = 0x1f, /* for the next four, whose top bits are an enum ip_compression */
	OPCODE_TIP_PGD = 0x01,
	OPCODE_TIP = 0x0d,
	OPCODE_TIP_PGE = 0x11,
	OPCODE_FUP = 0x1d,
	IP_FORM_SHIFT = 5,
};

enum ip_compression {
	IP_SUPPRESSED = 0,
	IP_UPDATE_16 = 1,
	IP_UPDATE_32 = 2,
	IP_SIGN_EXTEND_48 = 3,
	IP_UPDATE_48 = 4,
	IP_FULL = 6,
};

static inline bool is_short_tnt(uint8_t byte)
{
	return byte % 2 == 0 && byte > OPCODE_EXTENDED;
}

static inline unsigned short_tnt_count(uint8_t byte)
{
	return 30 - (unsigned)__builtin_clz(byte);
}

/* Of a packet with this opcode and 16 to 48 bits of address, as nearly all have. 0 for any other packet. */
static inline unsigned usual_address_size(uint8_t byte, uint8_t opcode)
{
	static const uint8_t sizes[8] = {
		[IP_UPDATE_16] = 3, [IP_UPDATE_32] = 5, [IP_SIGN_EXTEND_48] = 7, [IP_UPDATE_48] = 7
	};
	return (byte & OPCODE_IP_MASK) == opcode ? sizes[byte >> IP_FORM_SHIFT] : 0;
}

/* For eight bytes of trace: whether they are a long TNT that has any bits. */
static inline bool is_long_tnt(uint64_t bytes)
{
	return ((uint16_t)bytes == (SECOND_OF_LONG_TNT << 8 | OPCODE_EXTENDED)) & (bytes >> 17 != 0);
}

static inline uint64_t load_64(const void *bytes)
{
	uint64_t value;
	memcpy(&value, bytes, sizeof(value));
	return value;
}

/* The comments say what `value` and `extra` hold. */
enum packet_type {
	PACKET_PAD, /* a run of them is one packet */
	PACKET_TNT, /* the bits, oldest highest; how many */
	PACKET_TIP, /* for these four, the full address; the IPBytes field, which is 0 when there is no address */
	PACKET_TIP_PGE,
	PACKET_TIP_PGD,
	PACKET_FUP,
	PACKET_PSB,
	PACKET_PSBEND,
	PACKET_OVF,
	PACKET_MODE_EXEC, /* address bits; the interrupt flag */
	PACKET_MODE_TSX,  /* in a transaction; aborted */
	PACKET_PIP,       /* CR3; in a guest */
	PACKET_VMCS,      /* its address */
	PACKET_STOP,
	PACKET_TSC, /* 56 bits */
	PACKET_TMA, /* CTC; fast counter */
	PACKET_MTC, /* 8 bits of CTC */
	PACKET_CYC, /* cycles */
	PACKET_CBR, /* core-to-bus ratio */
	PACKET_PTW, /* the payload; its size */
	PACKET_MNT, /* for these and the rest, the payload as it stands */
	PACKET_EXSTOP,
	PACKET_MWAIT,
	PACKET_PWRE,
	PACKET_PWRX,
	PACKET_CFE,  /* vector; type */
	PACKET_EVD,  /* payload; type */
	PACKET_TRIG, /* trigger vector; instruction count */
	PACKET_BBP,  /* block type; item size */
	PACKET_BIP,  /* the item; its id */
	PACKET_BEP,
	PACKET_TYPES
};

struct packet {
	enum packet_type type;
	uint32_t size;
	uint64_t value;
	uint32_t extra;
	bool binds_fup; /* its IP bit is set: the next FUP belongs to it */
};

static inline bool packet_has_address(const struct packet *packet)
{
	return packet->type >= PACKET_TIP && packet->type <= PACKET_FUP && packet->extra != IP_SUPPRESSED;
}

/* Start a reader at a PSB, as { .next = bytes, .end = bytes + size }. */
struct packet_reader {
	const uint8_t *next;
	const uint8_t *end;
	uint64_t last_ip;
	uint8_t block_item_size; /* inside a PEBS block, where some TNT bytes are items instead; else 0 */
};

enum packet_status {
	PACKET_OK,
	PACKET_END,     /* no whole packet is left */
	PACKET_INVALID, /* reader->next stays on it */
};

enum packet_status packet_read(struct packet_reader *reader, struct packet *ret);

/* "tnt", "tip.pge", "mode.exec", ... */
const char *packet_type_name(enum packet_type type);

/* Writes a TIP, TIP.PGE, TIP.PGD or FUP that does not depend on the last address, and returns its size. */
size_t packet_write_address(uint8_t *out, uint8_t opcode, uint64_t address);

/* The first PSB in [begin, end), or NULL. */
const uint8_t *packet_find_psb(const uint8_t *begin, const uint8_t *end);
