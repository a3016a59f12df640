/* SPDX-License-Identifier: MIT */
/* loop.h for sixteen lanes at a time. */
#include <immintrin.h>

#include "ptdecode/flow/fast/lane.h"

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi2,bmi,bmi2")))
#define INLINE static inline __attribute__((always_inline)) TARGET

enum {
	GROUP_LANES = AVX512_LANES
};

typedef uint32_t words __attribute__((vector_size(64)));
typedef int32_t signed_words __attribute__((vector_size(64)));
typedef __m512i pairs;
typedef __mmask16 lane_mask;

#define ALL(value) ((words)_mm512_set1_epi32((int)(value)))
#define LOOK_UP(indices, ...) ((words)_mm512_permutexvar_epi32((pairs)(indices), (pairs)(words){ __VA_ARGS__ }))
#define EVEN_WORDS(a, b) ((words)_mm512_shuffle_ps((__m512)(a), (__m512)(b), 0x88))
#define ODD_WORDS(a, b) ((words)_mm512_shuffle_ps((__m512)(a), (__m512)(b), 0xdd))
#define UNPACK(half, size, a, b) _mm512_unpack##half##_epi##size((pairs)(a), (pairs)(b))

INLINE lane_mask is_equal(lane_mask among, words a, words b)
{
	return _mm512_mask_cmpeq_epi32_mask(among, (pairs)a, (pairs)b);
}

INLINE lane_mask is_greater(lane_mask among, words a, words b)
{
	return _mm512_mask_cmpgt_epi32_mask(among, (pairs)a, (pairs)b);
}

INLINE lane_mask has_none_of(lane_mask among, words values, words bits)
{
	return _mm512_mask_testn_epi32_mask(among, (pairs)values, (pairs)bits);
}

INLINE lane_mask every_lane(void)
{
	return UINT16_MAX;
}

INLINE unsigned mask_bits(lane_mask mask)
{
	return mask;
}

INLINE words only_where(lane_mask mask, words values)
{
	return (words)_mm512_maskz_mov_epi32(mask, (pairs)values);
}

INLINE words add_where(lane_mask mask, words a, words b)
{
	return (words)_mm512_mask_add_epi32((pairs)a, mask, (pairs)a, (pairs)b);
}

INLINE words shift_left(words values, words counts)
{
	return (words)_mm512_sllv_epi32((pairs)values, (pairs)counts);
}

INLINE words shift_right(words values, words counts)
{
	return (words)_mm512_srlv_epi32((pairs)values, (pairs)counts);
}

INLINE words lesser(words a, words b)
{
	return (words)_mm512_min_epu32((pairs)a, (pairs)b);
}

INLINE words greater(words a, words b)
{
	return (words)_mm512_max_epu32((pairs)a, (pairs)b);
}

INLINE words as_floats(words values)
{
	return (words)_mm512_cvtepi32_ps((pairs)values);
}

INLINE words choose(lane_mask mask, words where_set, words elsewhere)
{
	return (words)_mm512_mask_mov_epi32((pairs)elsewhere, mask, (pairs)where_set);
}

/* The lower word of each 64 bits, after a shift by less than 32. */
INLINE words shift_pair_right(words low, words high, words counts)
{
	return (words)_mm512_shrdv_epi32((pairs)low, (pairs)high, (pairs)counts);
}

INLINE pairs load_quads(const void *const *pointers)
{
	pairs quads = _mm512_castsi128_si512(_mm_loadu_si128(pointers[0]));
	quads = _mm512_inserti32x4(quads, _mm_loadu_si128(pointers[1]), 1);
	quads = _mm512_inserti32x4(quads, _mm_loadu_si128(pointers[2]), 2);
	return _mm512_inserti32x4(quads, _mm_loadu_si128(pointers[3]), 3);
}

/* Fills each quad with the word before its pointer. */
INLINE pairs load_words_before(uint32_t *const *pointers)
{
	pairs quads = _mm512_set1_epi32((int)pointers[0][-1]);
	quads = _mm512_mask_set1_epi32(quads, 0x00f0, (int)pointers[1][-1]);
	quads = _mm512_mask_set1_epi32(quads, 0x0f00, (int)pointers[2][-1]);
	return _mm512_mask_set1_epi32(quads, 0xf000, (int)pointers[3][-1]);
}

/* Puts the first 16 bytes of each entry in a quad of one vector, and the last in another. */
INLINE void split_halves(const __m256i *entries, pairs *ret_lower, pairs *ret_upper)
{
	pairs first = _mm512_inserti64x4(_mm512_castsi256_si512(entries[0]), entries[1], 1);
	pairs second = _mm512_inserti64x4(_mm512_castsi256_si512(entries[2]), entries[3], 1);
	*ret_lower = _mm512_shuffle_i64x2(first, second, 0x88);
	*ret_upper = _mm512_shuffle_i64x2(first, second, 0xdd);
}

/* Makes two vectors of words from `a` and `b` in turn. */
INLINE void zip(words a, words b, words *ret)
{
	const words first = { 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23 };
	ret[0] = (words)_mm512_permutex2var_epi32((pairs)a, (pairs)first, (pairs)b);
	ret[1] = (words)_mm512_permutex2var_epi32((pairs)a, (pairs)(first + 8), (pairs)b);
}

#include "ptdecode/flow/fast/vector/loop.h"

void lanes_run_avx512(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	run_lanes(cache, lanes, count);
}
