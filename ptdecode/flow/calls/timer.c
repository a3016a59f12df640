/* SPDX-License-Identifier: MIT */
/* Calls and returns come in no order that the processor could predict, so no loop here branches on them. */
#include "ptdecode/flow/calls/timer.h"

#include "base/macro.h"
#include "ptdecode/flow/calls/brief.h"
#include "ptdecode/flow/pages.h"

#define INLINE static inline __attribute__((always_inline))
#define ONE_CALL (1ULL << 32)

enum {
	CHUNK = 128 /* in briefs */
};

struct timer_tables {
	/* Indexes of the briefs that were found: the first of a function, or the two of a call. */
	uint16_t begins[MAX_SPAN_SIZE];
	uint16_t ends[MAX_SPAN_SIZE];

	/* By level. Where one is read before it is written, the value is not used. */
	uint64_t next_return[UINT8_MAX + 1]; /* its tick, or that << 32 | its instructions */
	uint16_t next_brief[UINT8_MAX + 1];
	uint8_t tail_calls[UINT8_MAX + 1]; /* by depth */

	uint64_t sums[MAX_LISTED_FUNCTIONS + 1]; /* by function index + 1: calls << 32 | instructions */
};

typedef uint64_t four_briefs __attribute__((vector_size(32), aligned(4), may_alias));
typedef uint32_t brief_halves __attribute__((vector_size(32)));
typedef uint16_t brief_fields __attribute__((vector_size(32)));

/* Works out which sum each of four briefs adds to, and what. The function that made the calls has the sum at 0. */
INLINE void find_addends(const struct flow_brief *briefs, struct flow_brief first, uint64_t *indexes, uint64_t *addends)
{
	const struct flow_brief any_function = { .function = MAX_LISTED_FUNCTIONS - 1 }, ends = { .ends = true };
	const uint32_t own_mask = (struct flow_brief){ .ends = true, .level = UINT8_MAX }.word;
	four_briefs four = *(const four_briefs *)briefs, before = *(const four_briefs *)(briefs - 1);

	brief_halves words = (brief_halves)(four >> 32);
	brief_halves is_callee = (brief_halves)((words & own_mask) != (first.word & own_mask));
	four_briefs functions = ((four_briefs)words & any_function.word) >> __builtin_ctz(any_function.word);
	*(four_briefs *)indexes = (functions + 1) & (four_briefs)is_callee;
	*(four_briefs *)addends = ((four_briefs)((brief_fields)four - (brief_fields)before) & UINT16_MAX) |
				  (four >> __builtin_ctz(ends.word) & ONE_CALL);
}

/* Adds to the sums. Lists the first brief of each function that had none, and returns their number. */
INLINE size_t add_to_sums(struct timer_tables *tables, const struct flow_brief *briefs, size_t first, size_t end)
{
	size_t count = 0;
	for (size_t start = first; start < end; start += CHUNK) {
		uint64_t indexes[CHUNK], addends[CHUNK];
		size_t size = MIN(end - start, (size_t)CHUNK);
		for (size_t i = 0; i < size; i += 4)
			find_addends(&briefs[start + i], briefs[first], &indexes[i], &addends[i]);
#pragma GCC unroll 4
		for (size_t i = 0; i < size; i++) {
			uint64_t *sum = &tables->sums[indexes[i]],
				 old = *sum; /* NOLINT(clang-analyzer-core.*): set as vectors */
			tables->begins[count] = (uint16_t)(start + i);
			count += !old;
			*sum = old + addends[i];
		}
	}
	return count;
}

static __attribute__((noinline, target("avx2"))) size_t
add_to_sums_with_avx2(struct timer_tables *tables, const struct flow_brief *briefs, size_t first, size_t end)
{
	return add_to_sums(tables, briefs, first, end);
}

/* `if_set` for a brief that begins a call, and else `if_clear`. The compiler would branch. */
INLINE uint64_t choose_by_beginning(const struct flow_brief *brief, uint64_t if_set, uint64_t if_clear)
{
	__asm__("testl %[mask], %[word]; cmovz %[if_clear], %[chosen]"
		: [chosen] "+r"(if_set)
		: [word] "m"(brief->word), [mask] "er"((struct flow_brief){ .begins = true }.word),
		  [if_clear] "r"(if_clear)
		: "cc");
	return if_set;
}

/*
 * Lists, last first, the calls that together with their tail calls span a tick or `min_instructions`, and returns their
 * number. Going backwards, a call's end is the brief that was last seen at its level.
 */
INLINE size_t find_long_calls(struct timer_tables *tables, struct span span, size_t first, size_t end,
			      uint32_t min_instructions)
{
	size_t count = 0;
#pragma GCC unroll 4
	for (size_t i = end; i-- > first;) {
		size_t level = span.briefs[i].level;
		uint64_t place = span_tick(&span, i);
		if (min_instructions != UINT32_MAX)
			place = place << 32 | span_instructions(&span, i);
		uint64_t last = tables->next_return[level] =
			choose_by_beginning(&span.briefs[i], tables->next_return[level], place);
		tables->begins[count] = (uint16_t)i;
		tables->ends[count] = TAKE_AND_SET(tables->next_brief[level], (uint16_t)i);
		count += min_instructions == UINT32_MAX ? place < last : last - place >= min_instructions;
	}
	return count;
}

static __attribute__((noinline)) size_t find_calls_that_take_time(struct timer_tables *tables, const struct span *span,
								  size_t first, size_t end)
{
	return find_long_calls(tables, *span, first, end, UINT32_MAX);
}

static __attribute__((noinline)) size_t find_calls_of_length(struct timer_tables *tables, const struct span *span,
							     size_t first, size_t end, uint32_t min_instructions)
{
	return find_long_calls(tables, *span, first, end, MIN(min_instructions, UINT32_MAX - 1));
}

static __attribute__((noinline)) size_t find_all_calls(struct timer_tables *tables, const struct flow_brief *briefs,
						       size_t first, size_t end)
{
	size_t count = 0;
#pragma GCC unroll 4
	for (size_t i = end; i-- > first;) {
		tables->begins[count] = (uint16_t)i;
		tables->ends[count] = TAKE_AND_SET(tables->next_brief[briefs[i].level], (uint16_t)i);
		count += briefs[i].begins;
	}
	return count;
}

/* With `is_near`, the brief lies less than 2^16 instructions after `start`. */
INLINE uint32_t instructions_at(const struct span *span, size_t index, uint32_t start, bool is_near)
{
	return is_near ? start + (uint16_t)(span->briefs[index].instructions - start) : span_instructions(span, index);
}

/* Writes the `count` calls that were found. `base` is the level of their caller. */
INLINE void write_found_calls(struct timer_tables *tables, struct span span, size_t count, uint8_t base, uint32_t start,
			      bool is_near, struct flow_call *call)
{
	for (; count--; call++) {
		size_t begin = tables->begins[count], end = tables->ends[count];
		const struct flow_brief *brief = &span.briefs[begin];
		size_t depth = (uint8_t)(brief->level - base);
		unsigned tail_calls = (tables->tail_calls[depth] + 1U) & -(unsigned)brief->ends;
		tail_calls -= tail_calls >> 8;

		call->start_time = span_time(&span, begin);
		call->end_time = span_time(&span, end);
		call->start_instructions = instructions_at(&span, begin, start, is_near);
		call->end_instructions = instructions_at(&span, end, start, is_near);
		call->function = span.briefs[end].function;
		call->depth = (uint8_t)depth;
		call->tail_calls = tables->tail_calls[depth] = (uint8_t)tail_calls;
	}
}

static __attribute__((noinline)) void write_calls(struct timer_tables *tables, const struct span *span, size_t count,
						  uint8_t base, const struct flow_calls *calls, struct flow_call *items)
{
	if (calls->instructions <= UINT16_MAX)
		write_found_calls(tables, *span, count, base, calls->start_instructions, true, items);
	else
		write_found_calls(tables, *span, count, base, 0, false, items);
}

static bool add_tallies(struct call_timer *timer, const struct span *span, size_t first, size_t end,
			struct segment_result *out)
{
	size_t count = timer->has_avx2 ? add_to_sums_with_avx2(timer->tables, span->briefs, first, end)
				       : add_to_sums(timer->tables, span->briefs, first, end);
	if (!VEC_RESERVE(&out->tallies, count))
		return false;
	for (const uint16_t *index = timer->tables->begins; count--; index++)
		out->tallies.items[out->tallies.count++] =
			(struct flow_tally){ .time = span_time(span, *index),
					     .function = span->briefs[*index].function };
	return true;
}

bool timer_add(struct call_timer *timer, const struct span *span, size_t first, size_t end,
	       struct flow_call_filter filter, struct flow_calls *calls, struct segment_result *out)
{
	struct timer_tables *tables = timer->tables = timer->tables ?: pages_alloc(sizeof(*tables));
	if (!tables)
		return false;

	if (timer->wants_tallies) {
		tables->sums[0] = ONE_CALL; /* so that it gets no tally */
		if (!add_tallies(timer, span, first, end, out))
			return false;
		calls->own_instructions = (uint32_t)tables->sums[0];
	}

	uint32_t min_instructions = filter.min_ns ? MAX(filter.min_instructions, 1U) : 1;
	size_t count = 0;
	if (min_instructions == 1)
		count = find_all_calls(tables, span->briefs, first, end);
	else if (min_instructions <= calls->instructions)
		count = find_calls_of_length(tables, span, first, end, min_instructions);
	else if (span_tick(span, first) != span_tick(span, end - 1))
		count = find_calls_that_take_time(tables, span, first, end);
	calls->count = 0;
	if (!count)
		return true;
	if (!VEC_RESERVE(&out->calls, count))
		return false;

	struct flow_call *items = out->calls.items + out->calls.count;
	write_calls(tables, span, count, level_before(span->briefs[first]), calls, items);
	calls->count = filter.min_ns > 1 ? calls_copy_passing(items, items, count, filter) : count;
	for (size_t i = 0; timer->wants_tallies && i < calls->count; i++)
		tables->sums[items[i].function + 1] -= ONE_CALL;
	out->calls.count += calls->count;
	return true;
}

void timer_finish_tallies(struct call_timer *timer, struct segment_result *out, size_t first)
{
	for (size_t i = first; i < out->tallies.count; i++) {
		struct flow_tally *tally = &out->tallies.items[i];
		uint64_t sum = TAKE_AND_SET(timer->tables->sums[tally->function + 1], 0);
		tally->unlisted_calls = (uint32_t)(sum / ONE_CALL);
		tally->instructions = (uint32_t)sum;
	}
}

void timer_free(struct call_timer *timer)
{
	pages_free(TAKE(timer->tables), sizeof(struct timer_tables));
}
