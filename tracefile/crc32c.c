/* SPDX-License-Identifier: MIT */
#include "tracefile/crc32c.h"

#include <isa-l/crc.h>

#include "base/macro.h"

/* Bit-reflected, as CRC32C is: the top bit stands for x^0. */
#define POLYNOMIAL 0x82f63b78U
#define X_TO_THE_8 (1U << 23)

uint32_t crc32c(uint32_t crc, const void *bytes, size_t size)
{
	/* ISA-L takes the size as an int. */
	for (size_t done = 0; done < size; done += GIB)
		crc = ~crc32_iscsi((unsigned char *)bytes + done, (int)MIN(size - done, (size_t)GIB), ~crc);
	return crc;
}

/* Modulo the polynomial. */
static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;
	for (; a; a <<= 1, b = b >> 1 ^ (-(b & 1) & POLYNOMIAL))
		product ^= -(a >> 31) & b;
	return product;
}

/* Each byte that follows multiplies a checksum by x^8. */
uint32_t crc32c_join(uint32_t crc, uint32_t next_crc, size_t size)
{
	for (uint32_t factor = X_TO_THE_8; size; size /= 2, factor = multiply(factor, factor))
		if (size % 2)
			crc = multiply(crc, factor);
	return crc ^ next_crc;
}
