/* SPDX-License-Identifier: MIT */
/* The crc32 instruction takes three cycles and can start every cycle, so three lanes run side by side. */
#include "libptbuf/trace/crc32c.h"

#include <immintrin.h>
#include <string.h>

#define WITH_CRC_INSTRUCTIONS __attribute__((target("sse4.2,pclmul")))

enum {
	LANE_BYTES = 1024
};

/* x^(8n - 33) modulo the polynomial, bit-reflected, for n = 8, LANE_BYTES and twice that. */
#define SKIP_ONE_WORD 1U
#define SKIP_ONE_LANE 0x170076faU
#define SKIP_TWO_LANES 0xa51b6135U

WITH_CRC_INSTRUCTIONS static uint64_t add_word(uint64_t state, const uint8_t *bytes)
{
	uint64_t word;
	memcpy(&word, bytes, sizeof(word));
	return _mm_crc32_u64(state, word);
}

/* The state after as many zero bytes as `factor` stands for. */
WITH_CRC_INSTRUCTIONS static uint64_t skip(uint64_t state, uint32_t factor)
{
	__m128i product = _mm_clmulepi64_si128(_mm_cvtsi64_si128(state), _mm_cvtsi64_si128(factor), 0);
	return _mm_crc32_u64(0, _mm_cvtsi128_si64(product));
}

WITH_CRC_INSTRUCTIONS uint32_t crc32c(uint32_t crc, const void *bytes, size_t size)
{
	const uint8_t *next = bytes;
	uint64_t state = ~crc;

	for (; size >= 3 * LANE_BYTES; size -= 3 * LANE_BYTES, next += 3 * LANE_BYTES) {
		uint64_t second = 0, third = 0;
		for (size_t i = 0; i < LANE_BYTES; i += sizeof(uint64_t)) {
			/* The CPU's own prefetcher cannot follow three lanes. */
			__builtin_prefetch(next + 6 * LANE_BYTES + 3 * i);
			state = add_word(state, next + i);
			second = add_word(second, next + LANE_BYTES + i);
			third = add_word(third, next + 2 * LANE_BYTES + i);
		}
		state = skip(state, SKIP_TWO_LANES) ^ skip(second, SKIP_ONE_LANE) ^ third;
	}
	for (; size >= sizeof(uint64_t); size -= sizeof(uint64_t), next += sizeof(uint64_t))
		state = add_word(state, next);
	for (; size > 0; size--)
		state = _mm_crc32_u8(state, *next++);
	return ~(uint32_t)state;
}

WITH_CRC_INSTRUCTIONS uint32_t crc32c_join(uint32_t crc, uint32_t next_crc, size_t size)
{
	for (size_t i = 0; i < size % sizeof(uint64_t); i++)
		crc = _mm_crc32_u8(crc, 0);

	uint32_t factor = SKIP_ONE_WORD;
	for (size_t words = size / sizeof(uint64_t); words; words /= 2) {
		if (words % 2)
			crc = skip(crc, factor);
		factor = skip(factor, factor);
	}
	return crc ^ next_crc;
}
