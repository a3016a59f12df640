/* SPDX-License-Identifier: MIT */
/*
 * The inner loop for eight lanes at a time. It takes the steps of stepper.c, in a third of the instructions.
 * Memory is reached one lane at a time: gathers and scatters are slower than that on most processors that have them.
 */
#include <immintrin.h>
#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/lane.h"

#define AVX512 __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,avx512cd")))
#define INLINE static inline __attribute__((always_inline)) AVX512
#define EACH_LANE(i) _Pragma("GCC unroll 8") for (unsigned(i) = 0; (i) < VECTOR_LANES; (i)++)

/* A vector that single lanes can be read from too. */
#define ACROSS(type)                           \
	union {                                \
		__m512i all;                   \
		typeof(type) of[VECTOR_LANES]; \
	}

/* The fields of eight lanes, side by side. */
struct group {
	ACROSS(const uint8_t *) next;
	ACROSS(uint64_t) last_ip;
	ACROSS(uint64_t) token;
	ACROSS(const struct transition *) entry;
	ACROSS(node_id *) top;
	ACROSS(uint64_t) highest;
	ACROSS(uint64_t) fall;
	ACROSS(uint64_t) node;
	ACROSS(uint64_t) instructions;
	ACROSS(uint64_t) salt;
	ACROSS(struct step *) log;
	__mmask64 skips_timing; /* eight bits a lane */

	/* What one stage of a step leaves for the next. */
	bool stepping;
	__m512i left_over;
	__m512i bytes;
};

static void load_lane(struct group *group, unsigned i, const struct lane *lane, const struct transitions *transitions)
{
	group->next.of[i] = lane->next;
	group->last_ip.of[i] = lane->last_ip;
	group->token.of[i] = lane->token;
	group->entry.of[i] = &transitions->table[lane->hash & transitions->mask];
	group->top.of[i] = lane->top;
	group->highest.of[i] = lane->highest;
	group->fall.of[i] = lane->fall;
	group->node.of[i] = *lane->top;
	group->instructions.of[i] = lane->instructions;
	group->salt.of[i] = lane->salt;
	group->log.of[i] = lane->log;
}

static void store_lane(const struct group *group, unsigned i, struct lane *lane)
{
	lane->next = group->next.of[i];
	lane->last_ip = group->last_ip.of[i];
	lane->token = group->token.of[i];
	lane->top = group->top.of[i];
	lane->highest = group->highest.of[i];
	lane->fall = group->fall.of[i];
	lane->hash = transition_hash(*lane->top, lane->token);
	lane->instructions = group->instructions.of[i];
	lane->log = group->log.of[i];
}

INLINE __m512i splat(uint64_t value)
{
	return _mm512_set1_epi64((long long)value);
}

INLINE __m512i byte_of(__m512i words, unsigned index)
{
	return _mm512_srli_epi64(words, 8 * index) & splat(0xff);
}

/* The eight bytes at each pointer. Two halves are filled apart, so that each waits for fewer loads. */
INLINE __m512i load_each(const void *const *pointers)
{
	__m512i halves[2] = { _mm512_setzero_si512(), _mm512_setzero_si512() };
	EACH_LANE(i) {
		long long value;
		memcpy(&value, pointers[i], sizeof(value));
		halves[i % 2] = _mm512_mask_set1_epi64(halves[i % 2], (__mmask8)(1 << i), value);
	}
	return halves[0] | halves[1];
}

INLINE __m512i load_four_heads(const struct transition *const *entries)
{
	__m512i heads = _mm512_castsi128_si512(_mm_load_si128((const __m128i *)entries[0]));
	heads = _mm512_inserti64x2(heads, _mm_load_si128((const __m128i *)entries[2]), 1);
	heads = _mm512_inserti64x2(heads, _mm_load_si128((const __m128i *)entries[4]), 2);
	return _mm512_inserti64x2(heads, _mm_load_si128((const __m128i *)entries[6]), 3);
}

/* For each byte: the size of the padding or timing packet that would start there, or 0. */
INLINE __m512i noise_sizes(__m512i bytes, __mmask64 skips_timing)
{
	const __m512i one = _mm512_set1_epi8(1), cyc = _mm512_set1_epi8(OPCODE_CYC);
	__mmask64 is_mtc = _mm512_mask_cmpeq_epi8_mask(skips_timing, bytes, _mm512_set1_epi8(OPCODE_MTC));
	__mmask64 is_cyc = _mm512_mask_cmpeq_epi8_mask(skips_timing, bytes & cyc, cyc);
	__mmask64 has_second = _mm512_mask_test_epi8_mask(is_cyc, bytes, _mm512_set1_epi8(4));
	__mmask64 has_third = _mm512_mask_test_epi8_mask(has_second, _mm512_srli_epi64(bytes, 8), one);
	__mmask64 is_longer = _mm512_mask_test_epi8_mask(has_third, _mm512_srli_epi64(bytes, 16), one);

	__m512i sizes = _mm512_mask_mov_epi8(_mm512_subs_epu8(one, bytes), is_cyc, one);
	sizes = _mm512_mask_mov_epi8(sizes, is_mtc | has_second, _mm512_set1_epi8(2));
	sizes = _mm512_mask_mov_epi8(sizes, has_third, _mm512_set1_epi8(3));
	return _mm512_mask_mov_epi8(sizes, is_longer, _mm512_setzero_si512());
}

/* How many of a lane's first seven bytes mean nothing. Each byte points past its packet, and the pointers are chased.
 */
INLINE __m512i noise_length(__m512i bytes, __mmask64 skips_timing)
{
	const __m512i places =
		_mm512_broadcast_i32x4(_mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));
	__m512i after = _mm512_add_epi8(places, noise_sizes(bytes, skips_timing));
	after = _mm512_mask_mov_epi8(after, _mm512_cmpgt_epi8_mask(after, places | _mm512_set1_epi8(7)), places);
	for (unsigned packets = 1; packets < 8; packets *= 2)
		after = _mm512_shuffle_epi8(after, after);
	return after & splat(7);
}

INLINE void find_tokens(struct group *group)
{
	const __m512i tip_sizes = _mm512_setr_epi64(0, 3, 5, 7, 7, 0, 0, 0);
	const __m512i ip_masks =
		_mm512_setr_epi64(0, UINT16_MAX, UINT32_MAX, -1, (long long)(UINT64_MAX >> 16), 0, 0, 0);

	__m512i bytes = group->bytes, left_over = group->left_over;
	__m512i opcode = bytes & splat(0xff), form = _mm512_srli_epi64(bytes, IP_FORM_SHIFT);
	__m512i tip_size = _mm512_permutexvar_epi64(form, tip_sizes);
	__mmask8 uses_packet = _mm512_testn_epi64_mask(left_over, left_over);
	__mmask8 is_tnt = _mm512_mask_cmpgt_epi64_mask(_mm512_mask_testn_epi64_mask(uses_packet, bytes, splat(1)),
						       opcode, splat(OPCODE_EXTENDED));
	__mmask8 is_tip = _mm512_mask_test_epi64_mask(
		_mm512_mask_cmpeq_epi64_mask(uses_packet, bytes & splat(OPCODE_IP_MASK), splat(OPCODE_TIP)), tip_size,
		tip_size);

	__m512i payload = _mm512_srai_epi64(_mm512_slli_epi64(bytes, 8), 16);
	__m512i ip_mask = _mm512_maskz_permutexvar_epi64(is_tip, form, ip_masks);
	group->last_ip.all = (payload & ip_mask) | (group->last_ip.all & ~ip_mask);
	group->next.all += _mm512_mask_mov_epi64(_mm512_maskz_mov_epi64(is_tnt, splat(1)), is_tip, tip_size);

	__m512i token = _mm512_mask_mov_epi64(left_over, uses_packet, splat(TOKEN_OTHER));
	token = _mm512_mask_mov_epi64(token, is_tnt, opcode);
	group->token.all = _mm512_mask_xor_epi64(token, is_tip, group->last_ip.all, group->salt.all);
}

/*
 * Takes all eight transitions; or none, and returns the lanes whose transition is not at its place. No later stage may
 * read the entries, since a miss in another group can move them.
 */
INLINE __mmask8 take(struct group *group, bool logs)
{
	/* The first 16 bytes of a transition: its token, then `from` and the four small fields. */
	__m512i even = load_four_heads(group->entry.of), odd = load_four_heads(group->entry.of + 1);
	__m512i fields = _mm512_unpackhi_epi64(even, odd);
	__m512i mismatch = (_mm512_unpacklo_epi64(even, odd) ^ group->token.all) |
			   ((fields & splat(UINT32_MAX)) ^ group->node.all);
	__mmask8 missed = _mm512_test_epi64_mask(mismatch, mismatch);
	if (UNLIKELY(missed))
		return missed;

	EACH_LANE(i) {
		const struct transition *transition = group->entry.of[i];
		copy_to_stack(group->top.of[i], transition);
		if (logs)
			group->log.of[i]->passage = transition->passage;
	}
	__m512i growth = _mm512_srai_epi64(_mm512_slli_epi64(fields, 16), 56);
	group->instructions.all += byte_of(fields, 4);
	group->highest.all =
		_mm512_max_epu64(group->highest.all, group->top.all + _mm512_slli_epi64(byte_of(fields, 6), 2));
	group->top.all += _mm512_slli_epi64(growth, 2);
	group->fall.all = _mm512_max_epu64(group->fall.all, group->highest.all - group->top.all);
	group->left_over = _mm512_srli_epi64(fields, 56);
	return 0;
}

INLINE void arrive(struct group *group, bool logs)
{
	group->node.all = load_each((const void *const *)group->top.of) & splat(UINT32_MAX);
	if (!logs)
		return;
	EACH_LANE(i)
		group->log.of[i]->arrived = *group->top.of[i];
	group->log.all += splat(sizeof(struct step));
}

INLINE void find_entries(struct group *group, __m512i table, __m512i offset_mask)
{
	__m512i key = group->token.all + _mm512_slli_epi64(group->node.all, HASH_NODE_SHIFT);
	__m512i hash = _mm512_mullo_epi64(key, splat(GOLDEN_RATIO_64));
	group->entry.all =
		table + (_mm512_srli_epi64(hash, HASH_SHIFT - __builtin_ctz(sizeof(struct transition))) & offset_mask);
}

/* False when a lane is no longer walking. */
static bool step_missed(struct group *group, struct lane *lanes, unsigned missed, const struct transitions *transitions)
{
	for (; missed; missed &= missed - 1) {
		unsigned i = (unsigned)__builtin_ctz(missed);
		store_lane(group, i, &lanes[i]);
		lane_step_missed(&lanes[i]);
		load_lane(group, i, &lanes[i], transitions);
		if (lanes[i].walker->state != WALKING)
			return false;
	}
	return true;
}

#define EACH_STEPPING(name)                                                     \
	for (struct group * (name) = groups; (name) < groups + count; (name)++) \
		if (LIKELY((name)->stepping))

INLINE void run(struct group *groups, struct lane *lanes, size_t count, const struct transitions *transitions,
		bool logs, bool skip_noise)
{
	const __m512i table = splat((uintptr_t)transitions->table);
	const __m512i offset_mask = splat(transitions->mask * sizeof(struct transition));
	bool all_walking = true;

	/* A step is one long chain. Each stage is done for all groups before the next, so that there is other work. */
	for (unsigned round = 0; round < BURST && all_walking; round++) {
		for (size_t i = 0; i < count; i++) {
			__mmask8 missed = take(&groups[i], logs);
			groups[i].stepping = !missed;
			if (UNLIKELY(missed))
				all_walking &= step_missed(&groups[i], lanes + i * VECTOR_LANES, missed, transitions);
		}
		EACH_STEPPING(group) {
			if (skip_noise)
				group->next.all += noise_length(load_each((const void *const *)group->next.of),
								group->skips_timing);
			arrive(group, logs);
		}
		EACH_STEPPING(group)
			group->bytes = load_each((const void *const *)group->next.of);
		EACH_STEPPING(group) {
			find_tokens(group);
			find_entries(group, table, offset_mask);
		}
		EACH_STEPPING(group)
			EACH_LANE(i)
				__builtin_prefetch(group->entry.of[i]);
	}
}

bool lanes_have_avx512(void)
{
	return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
	       __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
	       __builtin_cpu_supports("avx512cd");
}

AVX512 void lanes_run_avx512(struct fast_cache *cache, struct lane *lanes, size_t count, bool skip_noise)
{
	const struct transitions *transitions = &cache->transitions;
	struct group groups[MAX_LANES / VECTOR_LANES];
	for (size_t i = 0; i < count; i++) {
		struct group *group = &groups[i / VECTOR_LANES];
		unsigned place = i % VECTOR_LANES;
		load_lane(group, place, &lanes[i], transitions);
		uint64_t skips_timing = lanes[i].walker->narrator.clock.fine ? 0 : UINT8_MAX;
		group->skips_timing = (place ? group->skips_timing : 0) | skips_timing << 8 * place;
	}

	bool logs = transitions->detail != FLOW_TOTALS;
	if (logs && skip_noise)
		run(groups, lanes, count / VECTOR_LANES, transitions, true, true);
	else if (logs)
		run(groups, lanes, count / VECTOR_LANES, transitions, true, false);
	else if (skip_noise)
		run(groups, lanes, count / VECTOR_LANES, transitions, false, true);
	else
		run(groups, lanes, count / VECTOR_LANES, transitions, false, false);

	for (size_t i = 0; i < count; i++)
		store_lane(&groups[i / VECTOR_LANES], i % VECTOR_LANES, &lanes[i]);
}
