/* SPDX-License-Identifier: MIT */
/* loop.h for eight lanes at a time. */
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

INLINE words choose(lane_mask mask, words where_set, words elsewhere)
{
	return (words)_mm256_blendv_ps((__m256)elsewhere, (__m256)where_set, (__m256)mask);
}

/* The lower word of each 64 bits, after a shift by less than 32. */
INLINE words shift_pair_right(words low, words high, words counts)
{
	return shift_right(low, counts) | shift_left(high, 32 - counts);
}

INLINE pairs load_quads(const void *const *pointers)
{
	return _mm256_loadu2_m128i(pointers[1], pointers[0]);
}

/* Fills each quad with the word before its pointer. */
INLINE pairs load_words_before(uint32_t *const *pointers)
{
	return _mm256_blend_epi32((pairs)ALL(pointers[0][-1]), (pairs)ALL(pointers[1][-1]), 0xf0);
}

/* Puts the first 16 bytes of each entry in a quad of one vector, and the last in another. */
INLINE void split_halves(const __m256i *entries, pairs *ret_lower, pairs *ret_upper)
{
	*ret_lower = _mm256_permute2x128_si256(entries[0], entries[1], 0x20);
	*ret_upper = _mm256_permute2x128_si256(entries[0], entries[1], 0x31);
}

/* Makes two vectors of words from `a` and `b` in turn. */
INLINE void zip(words a, words b, words *ret)
{
	pairs halves[2] = { UNPACK(lo, 32, a, b), UNPACK(hi, 32, a, b) };
	ret[0] = (words)_mm256_permute2x128_si256(halves[0], halves[1], 0x20);
	ret[1] = (words)_mm256_permute2x128_si256(halves[0], halves[1], 0x31);
}

#include "ptdecode/flow/fast/vector/loop.h"

void lanes_run_avx2(struct fast_cache *cache, struct simd_lane *lanes, size_t count)
{
	run_lanes(cache, lanes, count);
}
