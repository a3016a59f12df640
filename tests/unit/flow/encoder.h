/* SPDX-License-Identifier: MIT */
/* Writes PT packets for tests. It shares no code with the decoder. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

enum {
	TIP = 0x0d,
	TIP_PGE = 0x11,
	TIP_PGD = 0x01,
	FUP = 0x1d
};

struct encoder {
	VEC(uint8_t) bytes;
	uint64_t last_ip;
};

void put_bytes(struct encoder *encoder, const void *bytes, size_t size);
#define PUT(encoder, ...) put_bytes(encoder, (const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))

/* In the shortest form that the last address allows. */
void put_address(struct encoder *encoder, uint8_t opcode, uint64_t ip);

/* The oldest bit is the highest. More than six make a long TNT. */
void put_tnt(struct encoder *encoder, uint64_t bits, unsigned count);

void put_mode(struct encoder *encoder, unsigned address_bits);
void put_tsc(struct encoder *encoder, uint64_t tsc);

/* PSB to PSBEND, with a FUP unless `ip` is 0. */
void put_psb(struct encoder *encoder, unsigned address_bits, uint64_t ip);
