/* SPDX-License-Identifier: MIT */
/* loop_vector.h for sixteen lanes at a time. */
#include <immintrin.h>

#include "ptdecode/flow/fast/lane.h"

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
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

/* From four vectors that each repeat 16 bytes. */
INLINE pairs join_quads(const pairs *quads)
{
	return _mm512_mask_blend_epi64(0xf0, _mm512_mask_blend_epi64(0xcc, quads[0], quads[1]),
				       _mm512_mask_blend_epi64(0xcc, quads[2], quads[3]));
}

INLINE pairs load_two_words(const char *base, const uint32_t *offsets)
{
	return _mm512_mask_set1_epi32(_mm512_set1_epi32(*(const int *)(base + offsets[0])), 0xaaaa,
				      *(const int *)(base + offsets[1]));
}

INLINE words load_words(const char *base, const uint32_t *offsets)
{
	pairs quads[4];
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		quads[i] = _mm512_mask_blend_epi64(0xaa, load_two_words(base, offsets + 4 * i),
						   load_two_words(base, offsets + 4 * i + 2));
	return (words)join_quads(quads);
}

INLINE pairs load_pairs(void *const *pointers)
{
	pairs quads[4];
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		quads[i] = _mm512_mask_set1_epi64(_mm512_set1_epi64((long long)load_64(pointers[2 * i])), 0xaa,
						  (long long)load_64(pointers[2 * i + 1]));
	return join_quads(quads);
}

INLINE pairs upper_halves_twice(const __m256i *entries)
{
	return _mm512_shuffle_i64x2(_mm512_castsi256_si512(entries[0]), _mm512_castsi256_si512(entries[1]), 0x55);
}

INLINE pairs upper_halves(const __m256i *entries)
{
	return _mm512_shuffle_i64x2(upper_halves_twice(entries), upper_halves_twice(entries + 2), 0x88);
}

#include "ptdecode/flow/fast/loop_vector.h"

void lanes_run_avx512(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	run_lanes(cache, lanes, count);
}
