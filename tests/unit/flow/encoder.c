/* SPDX-License-Identifier: MIT */
#include "tests/unit/flow/encoder.h"

#include <string.h>

#include "tests/unit/unit.h"

void put_bytes(struct encoder *encoder, const void *bytes, size_t size)
{
	if (!VEC_RESERVE(&encoder->bytes, size))
		abort();
	memcpy(encoder->bytes.items + encoder->bytes.count, bytes, size);
	encoder->bytes.count += size;
}

void put_address(struct encoder *encoder, uint8_t opcode, uint64_t ip)
{
	uint64_t changed = ip ^ encoder->last_ip;
	unsigned form = changed >> 16 == 0 ? 1 : changed >> 32 == 0 ? 2 : 3;
	PUT(encoder, (uint8_t)(opcode | form << 5));
	put_bytes(encoder, &ip, 2 * form);
	encoder->last_ip = ip;
}

void put_tnt(struct encoder *encoder, uint64_t bits, unsigned count)
{
	uint64_t payload = 1ULL << count | bits;
	if (count <= 6) {
		PUT(encoder, (uint8_t)(payload << 1));
		return;
	}
	PUT(encoder, 0x02, 0xa3);
	put_bytes(encoder, &payload, 6);
}

void put_mode(struct encoder *encoder, unsigned address_bits)
{
	PUT(encoder, 0x99, address_bits == 64 ? 1 : 2);
}

void put_tsc(struct encoder *encoder, uint64_t tsc)
{
	PUT(encoder, 0x19);
	put_bytes(encoder, &tsc, 7);
}

void put_psb(struct encoder *encoder, unsigned address_bits, uint64_t ip)
{
	for (int i = 0; i < 8; i++)
		PUT(encoder, 0x02, 0x82);
	encoder->last_ip = 0;
	put_mode(encoder, address_bits);
	if (ip)
		put_address(encoder, FUP, ip);
	PUT(encoder, 0x02, 0x23);
}
