/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/sieve.h"

#include <immintrin.h>

#include "base/macro.h"

#define AVX2 __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) AVX2

enum {
	BLOCK = 32,
	HALF = BLOCK / 2,
	FULL = SIEVE_ROOM - 2 * BLOCK - PSB_SIZE,

	CYC_GOES_ON = 4, /* in its first byte; in the others it is the lowest bit */
};

/* By whether timing is dropped, and the next nine bits of trace. A size of 0 stops the sieve. */
static struct sieve_rule {
	uint8_t size;
	uint8_t kept;
} rules[2][512];

/* For each mask of eight bytes, the places of those that it keeps. */
static uint8_t kept_places[256][8];

__attribute__((constructor)) static void fill_tables(void)
{
	for (unsigned bits = 0; bits < ARRAY_LENGTH(rules[0]); bits++) {
		uint8_t opcode = (uint8_t)bits, kept = (uint8_t)(is_short_tnt(opcode) + usual_tip_size(opcode));
		rules[false][bits] = rules[true][bits] = (struct sieve_rule){ opcode == OPCODE_PAD ? 1 : kept, kept };
		if (opcode == OPCODE_MTC)
			rules[true][bits].size = 2;
		else if ((opcode & OPCODE_CYC) == OPCODE_CYC)
			rules[true][bits].size = !(opcode & CYC_GOES_ON) ? 1 : bits == opcode ? 2 : 0;
	}

	for (unsigned mask = 0; mask < ARRAY_LENGTH(kept_places); mask++)
		for (unsigned rest = mask, count = 0; rest; rest &= rest - 1)
			kept_places[mask][count++] = (uint8_t)__builtin_ctz(rest);
}

static void sift_packets(struct sieve *sieve)
{
	const struct sieve_rule *by_bits = rules[sieve->drops_timing];
	const uint8_t *next = sieve->next;
	size_t size = sieve->size;
	while (size < FULL && next < sieve->end) {
		uint64_t bytes = load_64(next);
		struct sieve_rule rule = by_bits[bytes % ARRAY_LENGTH(rules[0])];
		if (!rule.size)
			break;
		memcpy(sieve->out + size, &bytes, sizeof(bytes));
		size += rule.kept;
		next += rule.size;
	}
	sieve->next = next;
	sieve->size = size;
}

typedef uint8_t octets __attribute__((vector_size(BLOCK)));

#define IN_BOTH_HALVES(...) ((octets){ __VA_ARGS__, __VA_ARGS__ })
#define MASK_OF(comparison) ((uint32_t)_mm256_movemask_epi8((__m256i)(comparison)))

/* A place within a half has this added, so that one beyond the half has its top bit set and looks up 0. */
#define PLACE_BIAS 0x70

INLINE octets look_up(octets table, octets places)
{
	return (octets)_mm256_shuffle_epi8((__m256i)table, (__m256i)places);
}

INLINE octets greater(octets a, octets b)
{
	return (octets)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

/* For each byte, the size that `rules` gives a packet that starts there. */
INLINE octets packet_sizes(const uint8_t *block, octets drops_timing, octets *ret_is_noise)
{
	octets bytes = (octets)_mm256_loadu_si256((const __m256i *)block);
	octets second = (octets)_mm256_loadu_si256((const __m256i *)(block + 1));
	octets low = bytes & 15, high = (octets)_mm256_srli_epi16((__m256i)bytes, 4) & 15;

	octets even = look_up(IN_BOTH_HALVES(1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0), low);
	octets tip = look_up(IN_BOTH_HALVES(0, 0, 3, 0, 5, 0, 7, 0, 7, 0, 0, 0, 0, 0, 0, 0), high);
	octets cyc = look_up(IN_BOTH_HALVES(0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2), low);
	octets timing = ((cyc & ~((second & 1) + (second & 1))) | ((bytes == OPCODE_MTC) & 2)) & drops_timing;

	*ret_is_noise = (timing != 0) | (bytes == OPCODE_PAD);
	return (even & ~(bytes == OPCODE_EXTENDED)) | (tip & (low == OPCODE_TIP)) | timing;
}

/*
 * The bytes at which packets start, given the place of the first, which moves on to the next block. Each byte points
 * past its packet. Pointers over 2, 4, 8 and 16 packets follow from those, and each byte searches for itself with them.
 */
INLINE uint32_t find_starts(octets sizes, __m128i *first)
{
	const octets places = IN_BOTH_HALVES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) + PLACE_BIAS;
	octets leaps[5] = { places + sizes };
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		leaps[i + 1] = greater(look_up(leaps[i], leaps[i]), leaps[i]);

	__m256i exits = (__m256i)(leaps[4] - HALF);
	__m128i second = _mm_shuffle_epi8(_mm256_castsi256_si128(exits), *first);
	octets reached = (octets)_mm256_set_m128i(second, *first);
	*first = _mm_shuffle_epi8(_mm256_extracti128_si256(exits, 1), second);

#pragma GCC unroll 4
	for (int i = 3; i >= 0; i--) {
		octets further = look_up(leaps[i], reached);
		reached = greater(reached, further & (greater(further, places) == places));
	}
	return MASK_OF(reached == places);
}

INLINE uint8_t *copy_kept(uint8_t *out, const uint8_t *block, uint32_t kept)
{
#pragma GCC unroll 4
	for (int i = 0; i < BLOCK; i += 8) {
		uint8_t mask = (uint8_t)(kept >> i);
		_mm_storeu_si64(out, _mm_shuffle_epi8(_mm_loadu_si64(block + i), _mm_loadu_si64(kept_places[mask])));
		out += __builtin_popcount(mask);
	}
	return out;
}

/* The same as sift_packets(), but for the last few bytes. */
static AVX2 void sift_blocks(struct sieve *sieve)
{
	const octets drops_timing = (octets)_mm256_set1_epi8(sieve->drops_timing ? -1 : 0);
	const uint8_t *block = sieve->next, *end = sieve->end, *full = sieve->out + FULL;
	uint8_t *out = sieve->out + sieve->size;
	__m128i first = _mm_set1_epi8(PLACE_BIAS);
	uint64_t dropped = 0;

	for (;; block += BLOCK) {
		octets is_noise, sizes = packet_sizes(block, drops_timing, &is_noise);
		uint32_t starts = find_starts(sizes, &first);
		uint32_t noise = starts & MASK_OF(is_noise), stops = starts & MASK_OF(sizes == 0);
		dropped = dropped >> BLOCK | noise | (uint64_t)(noise & MASK_OF(sizes == 2)) << 1;

		if (UNLIKELY(stops || end - block < 2 * BLOCK || out >= full)) {
			unsigned stop = (unsigned)(stops ? __builtin_ctz(stops) : 31 - __builtin_clz(starts));
			sieve->size = (size_t)(copy_kept(out, block, ~(uint32_t)dropped % (1U << stop)) - sieve->out);
			sieve->next = block + stop;
			return;
		}
		out = copy_kept(out, block, ~(uint32_t)dropped);
	}
}

void sieve_run(struct sieve *sieve, bool has_avx2)
{
	if (has_avx2 && sieve->end - sieve->next >= BLOCK)
		sift_blocks(sieve);
	sift_packets(sieve);
}
