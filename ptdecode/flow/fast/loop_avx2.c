/* SPDX-License-Identifier: MIT */
/* loop_vector.h for eight lanes at a time. */
#include <immintrin.h>

#include "ptdecode/flow/fast/lane.h"

#define TARGET __attribute__((target("avx2")))
#define INLINE static inline __attribute__((always_inline)) TARGET

enum {
	GROUP_LANES = AVX2_LANES
};

typedef uint32_t words __attribute__((vector_size(32)));
typedef int32_t signed_words __attribute__((vector_size(32)));
typedef __m256i pairs;
typedef words lane_mask; /* all ones or none */

#define ALL(value) ((words)_mm256_set1_epi32((int)(value)))
#define LOOK_UP(indices, ...) ((words)_mm256_permutevar8x32_epi32((pairs)(words){ __VA_ARGS__ }, (pairs)(indices)))
#define EVEN_WORDS(a, b) ((words)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0x88))
#define ODD_WORDS(a, b) ((words)_mm256_shuffle_ps((__m256)(a), (__m256)(b), 0xdd))
#define UNPACK(half, size, a, b) _mm256_unpack##half##_epi##size((pairs)(a), (pairs)(b))

INLINE lane_mask is_equal(lane_mask among, words a, words b)
{
	return among & (a == b);
}

INLINE lane_mask is_greater(lane_mask among, words a, words b)
{
	return among & ((signed_words)a > (signed_words)b);
}

INLINE lane_mask has_none_of(lane_mask among, words values, words bits)
{
	return among & ((values & bits) == 0);
}

INLINE lane_mask every_lane(void)
{
	return ALL(UINT32_MAX);
}

INLINE unsigned mask_bits(lane_mask mask)
{
	return (unsigned)_mm256_movemask_ps((__m256)mask);
}

INLINE words only_where(lane_mask mask, words values)
{
	return mask & values;
}

INLINE words add_where(lane_mask mask, words a, words b)
{
	return a + (mask & b);
}

INLINE words shift_left(words values, words counts)
{
	return (words)_mm256_sllv_epi32((pairs)values, (pairs)counts);
}

INLINE words shift_right(words values, words counts)
{
	return (words)_mm256_srlv_epi32((pairs)values, (pairs)counts);
}

INLINE words lesser(words a, words b)
{
	return (words)_mm256_min_epu32((pairs)a, (pairs)b);
}

INLINE words greater(words a, words b)
{
	return (words)_mm256_max_epu32((pairs)a, (pairs)b);
}

INLINE words as_floats(words values)
{
	return (words)_mm256_cvtepi32_ps((pairs)values);
}

INLINE words load_words(const char *base, const uint32_t *offsets)
{
	__m256 twos[4];
#pragma GCC unroll 4
	for (int i = 0; i < 4; i++)
		twos[i] = _mm256_blend_ps(_mm256_broadcast_ss((const float *)(base + offsets[2 * i])),
					  _mm256_broadcast_ss((const float *)(base + offsets[2 * i + 1])), 0xaa);
	return (words)_mm256_blend_ps(_mm256_blend_ps(twos[0], twos[1], 0xcc), _mm256_blend_ps(twos[2], twos[3], 0xcc),
				      0xf0);
}

INLINE pairs load_two_pairs(void *const *pointers)
{
	return _mm256_blend_epi32(_mm256_set1_epi64x((long long)load_64(pointers[0])),
				  _mm256_set1_epi64x((long long)load_64(pointers[1])), 0xcc);
}

INLINE pairs load_pairs(void *const *pointers)
{
	return _mm256_blend_epi32(load_two_pairs(pointers), load_two_pairs(pointers + 2), 0xf0);
}

INLINE pairs upper_halves(const __m256i *entries)
{
	return _mm256_permute2x128_si256(entries[0], entries[1], 0x31);
}

#include "ptdecode/flow/fast/loop_vector.h"

void lanes_run_avx2(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	run_lanes(cache, lanes, count);
}
