/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/calls/brief.h"

#include <emmintrin.h>

static struct flow_brief brief_of_skippable(const struct flow_transfer *transfer, bool is_compressed)
{
	const struct flow_block *from = transfer->from;
	const struct function *function = transfer->to_function;
	enum flow_branch branch = transfer->branched ? from->branch : FLOW_NO_BRANCH;
	if (branch == FLOW_RETURN)
		return (struct flow_brief){ .ends = true, .is_unusual = !is_compressed };
	if (!function || branch == FLOW_FAR)
		return (struct flow_brief){ .is_unusual = true };

	/* The CPU expects no return from a call to the next instruction. */
	bool is_call = branch == FLOW_CALL || branch == FLOW_INDIRECT_CALL;
	if (!is_call && function->whole == from->function->whole)
		return (struct flow_brief){ 0 };
	if (function->whole != function || (branch == FLOW_CALL && from->target == from->end))
		return (struct flow_brief){ .is_unusual = true };
	return (struct flow_brief){ .ends = !is_call, .begins = true };
}

struct flow_brief brief_of(const struct flow_transfer *transfer, uint8_t level, bool is_compressed,
			   flow_transfer_test *is_skippable)
{
	uint32_t function = transfer->from->function->whole->index;
	struct flow_brief brief = function < MAX_LISTED_FUNCTIONS && is_skippable && is_skippable(transfer)
					  ? brief_of_skippable(transfer, is_compressed)
					  : (struct flow_brief){ .is_unusual = true };
	brief.function = function % MAX_LISTED_FUNCTIONS;
	brief.level = (uint8_t)(level + !brief.ends);
	return brief;
}

/* The sign is set for each of four briefs that is unusual, or not from 1 to FLOW_MAX_CALL_DEPTH above `level`. */
static inline __m128i test_four(const struct flow_brief *briefs, uint8_t level)
{
	__m128i words = (__m128i)_mm_shuffle_ps(_mm_loadu_ps((const float *)briefs),
						_mm_loadu_ps((const float *)(briefs + 2)), 0xdd);

	/* The level is the top byte. One signed comparison does, once the lowest that passes is INT32_MIN. */
	const uint32_t one_level = (struct flow_brief){ .level = 1 }.word;
	__m128i above = _mm_sub_epi32(words, _mm_set1_epi32((int)((level + 1U + 128) * one_level)));
	__m128i is_outside = _mm_cmpgt_epi32(above, _mm_set1_epi32((int)((FLOW_MAX_CALL_DEPTH - 128) * one_level - 1)));
	const int unusual_bit = __builtin_ctz((struct flow_brief){ .is_unusual = true }.word);
	return _mm_or_si128(is_outside, _mm_slli_epi32(words, 31 - unusual_bit));
}

/* Bit 2n + 1 is for brief n. */
static inline unsigned test_eight(const struct flow_brief *briefs, uint8_t level)
{
	return (unsigned)_mm_movemask_epi8(_mm_packs_epi32(test_four(briefs, level), test_four(briefs + 4, level))) &
	       0xaaaa;
}

struct flow_brief *briefs_find_end(struct flow_brief *brief, uint8_t level)
{
	unsigned found;
	while (!(found = test_eight(brief, level)))
		brief += BRIEF_SEARCH_WIDTH;
	return brief + __builtin_ctz(found) / 2;
}

const struct flow_brief *briefs_find_beginning(const struct flow_brief *end, uint8_t level)
{
	unsigned found;
	do
		end -= BRIEF_SEARCH_WIDTH;
	while (!(found = test_eight(end, level)));
	return end + (31 - __builtin_clz(found)) / 2;
}
