/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/fast/lister.h"

#include <string.h>

#include "base/macro.h"

enum {
	USUAL_BRIEFS = 4,       /* in a path */
	PREFETCH_DISTANCE = 80, /* in steps */
};

typedef uint64_t four_briefs __attribute__((vector_size(32), aligned(4), may_alias));
typedef uint16_t brief_fields __attribute__((vector_size(32), aligned(4), may_alias));
typedef uint32_t four_sources __attribute__((vector_size(16), aligned(4), may_alias));

_Static_assert(offsetof(struct block_path, instructions) == offsetof(struct flow_brief, instructions) &&
		       offsetof(struct block_path, branches) == offsetof(struct flow_brief, branches) &&
		       offsetof(struct block_path, growth) == sizeof(struct flow_brief) - 1,
	       "a path's counts must lie where their sums do in a brief");

void lister_free(struct lister *lister)
{
	VEC_FREE(&lister->briefs);
	VEC_FREE(&lister->sources);
	VEC_FREE(&lister->parts);
}

static bool make_room(struct lister *lister, size_t count)
{
	return VEC_RESERVE(&lister->briefs, count + BRIEF_SEARCH_WIDTH) &&
	       VEC_RESERVE(&lister->sources, count + USUAL_BRIEFS) && VEC_RESERVE(&lister->parts, 1);
}

bool lister_start(struct lister *lister)
{
	lister->sources.count = lister->parts.count = 0;
	lister->branches = lister->tick = 0;
	lister->times[0] = lister->time;
	if (!make_room(lister, BRIEF_SEARCH_WIDTH))
		return false;

	/* The first brief counts its instructions from the one before. */
	while (lister->briefs.count < BRIEF_SEARCH_WIDTH)
		lister->briefs.items[lister->briefs.count++] =
			(struct flow_brief){ .instructions = (uint16_t)lister->instructions };
	lister->first = lister->briefs.count;
	return true;
}

static uint32_t next_source(const struct lister *lister)
{
	return (uint32_t)lister->parts.count << SOURCE_STEP_BITS;
}

/* Lists the briefs of a path after the usual number, from what was added to the first. */
static inline __attribute__((always_inline)) void list_long_path(struct flow_brief *briefs, uint32_t *sources,
								 const struct block_path *path)
{
	brief_fields sums = *(const brief_fields *)briefs - *(const brief_fields *)path->items;
	for (size_t i = USUAL_BRIEFS; i < path->count; i += USUAL_BRIEFS) {
		*(brief_fields *)&briefs[i] = *(const brief_fields *)&path->items[i] + sums;
		*(four_sources *)&sources[i] = *(four_sources *)sources;
	}
}

/* Copies the briefs of each step's path, with the sums of the steps before it added. Returns how many there are. */
static inline __attribute__((always_inline)) size_t list_steps(struct lister *lister, const struct step_range *range,
							       struct flow_brief start)
{
	const struct segment_result *in = lister->in;
	const uint64_t *paths = in->paths;
	const struct logged_step *step = in->steps.items + range->first_step, *end = step + range->step_count;
	const size_t ahead = MIN(in->steps.count - range->first_step - range->step_count, (size_t)PREFETCH_DISTANCE);
	struct flow_brief *briefs = lister->briefs.items + lister->briefs.count;
	uint32_t *sources = lister->sources.items + lister->sources.count;

	const struct flow_brief summed = { .instructions = UINT8_MAX, .branches = UINT8_MAX, .level = UINT8_MAX };
	const brief_fields mask = (brief_fields)((four_briefs){ 0 } + load_64(&summed));
	brief_fields sums = (brief_fields)((four_briefs){ 0 } + load_64(&start));
	four_sources source = (four_sources){ 0 } + next_source(lister);
	size_t count = 0;
	for (; step < end; step++) {
		const uint64_t *later = &paths[step[ahead].path];
		__builtin_prefetch(later);
		__builtin_prefetch(later + USUAL_BRIEFS);
		const uint64_t *path = &paths[step->path];
		size_t more = ((const struct block_path *)path)->count;
		brief_fields counts = (brief_fields)((four_briefs){ 0 } + *path);

		*(brief_fields *)&briefs[count] = *(const brief_fields *)(path + 1) + sums;
		*(four_sources *)&sources[count] = source;
		if (UNLIKELY(more > USUAL_BRIEFS))
			list_long_path(briefs + count, sources + count, path_at(path, 0));
		sums += counts & mask;
		source += 1;
		count += more;
	}
	return count;
}

static __attribute__((noinline, target("avx2"))) size_t
list_steps_with_avx2(struct lister *lister, const struct step_range *range, struct flow_brief start)
{
	return list_steps(lister, range, start);
}

/* Starts a tick, if the time has moved. */
static void catch_up(struct lister *lister)
{
	lister->tick += lister->time != lister->times[lister->tick];
	lister->times[lister->tick] = lister->time;
}

/* Gives a tick to a range's start, and to the place after each of its first `branches`. */
static void list_times(struct lister *lister, const struct step_range *range, uint32_t branches)
{
	typedef uint16_t eight __attribute__((vector_size(16), aligned(2)));
	const struct segment_result *in = lister->in;
	uint16_t *ticks = lister->ticks + lister->branches;
	catch_up(lister);

	/* Of several marks at one branch the last holds, so there are no more ticks than branches. */
	const struct time_mark *marks = in->marks.items;
	uint32_t tick = lister->tick, filled = 0, first = range->first_branch;
	uint64_t time = lister->time;
	size_t next = lister->next_mark;
	for (const size_t end = in->marks.count;; next++) {
		bool is_past = next == end || marks[next].branch >= first + branches;
		uint32_t until = (is_past ? branches : MAX(marks[next].branch, first) - first) + 1;
		uint32_t at = filled;
		do {
#pragma GCC unroll 4
			for (size_t i = 0; i < USUAL_MARK_SPACING; i += 8)
				*(eight *)(ticks + at + i) = (eight){ 0 } + (uint16_t)tick;
		} while (UNLIKELY((at += USUAL_MARK_SPACING) < until));
		if (is_past)
			break;
		tick += until != filled;
		filled = until;
		lister->times[tick] = time = MAX(time, marks[next].time);
	}
	lister->next_mark = next;
	lister->tick = tick;
	lister->time = time;
}

/* Takes in the `count` briefs that were written after the last. `unreported` instructions came before their part. */
static void add_part(struct lister *lister, struct span_part part, size_t count, uint32_t unreported)
{
	struct flow_brief *first = lister->briefs.items + lister->briefs.count, last = first[count - 1];
	uint32_t start = part.instructions = lister->instructions + unreported;
	if (UNLIKELY((uint64_t)unreported + (uint16_t)(first->instructions - start) > UINT16_MAX))
		first->is_unusual = part.is_distant = true;
	lister->parts.items[lister->parts.count++] = part;
	lister->briefs.count += count;
	lister->sources.count += count;
	lister->instructions = start + (uint16_t)(last.instructions - start);
	lister->branches = last.branches + 1U;
	lister->level = level_after(last);
}

bool lister_add_range(struct lister *lister, const struct step_range *range)
{
	if (!make_room(lister, (size_t)range->step_count * MAX_PATH_BLOCKS))
		return false;
	struct flow_brief start = { .instructions = (uint16_t)(lister->instructions + range->unreported),
				    .branches = (uint16_t)lister->branches,
				    .level = lister->level };
	size_t count = lister->has_avx2 ? list_steps_with_avx2(lister, range, start) : list_steps(lister, range, start);
	if (lister->has_time)
		list_times(lister, range,
			   lister->briefs.items[lister->briefs.count + count - 1].branches - lister->branches);
	add_part(lister, (struct span_part){ .index = (uint32_t)(range - lister->in->ranges.items) }, count,
		 range->unreported);
	return true;
}

bool lister_add_transfer(struct lister *lister, size_t index)
{
	if (!make_room(lister, 1))
		return false;
	const struct flow_transfer *transfer = &lister->in->transfers.items[index];
	struct flow_brief brief = brief_of(transfer, lister->level, false, lister->is_skippable);
	brief.instructions = (uint16_t)(lister->instructions + transfer->instructions);
	brief.branches = (uint16_t)lister->branches;
	lister->briefs.items[lister->briefs.count] = brief;
	lister->sources.items[lister->sources.count] = next_source(lister);
	catch_up(lister);
	lister->ticks[lister->branches] = (uint16_t)lister->tick;
	add_part(lister, (struct span_part){ .index = (uint32_t)index, .is_transfer = true }, 1,
		 transfer->instructions);
	return true;
}

struct span lister_seal(struct lister *lister)
{
	lister->briefs.items[lister->briefs.count] =
		(struct flow_brief){ .is_unusual = true, .level = (uint8_t)(lister->level + 1) };
	return (struct span){ lister->briefs.items + lister->first, lister->sources.items, lister->parts.items,
			      lister->ticks, lister->times };
}

/* Which of its range's steps a brief is from. */
static size_t step_of(const struct span *span, size_t index)
{
	return span->sources[index] % (1U << SOURCE_STEP_BITS);
}

/* The first transfer that has the same source as this brief. */
static inline const struct flow_transfer *first_transfer_of(const struct span *span, const struct segment_result *in,
							    size_t index)
{
	const struct span_part *part = span_part_of(span, index);
	if (part->is_transfer)
		return &in->transfers.items[part->index];
	size_t step = in->ranges.items[part->index].first_step + step_of(span, index);
	return path_transfers(path_at(in->paths, in->steps.items[step].path), in->paths);
}

struct flow_transfer span_transfer(const struct span *span, const struct segment_result *in, size_t index)
{
	size_t first = index;
	while (first && span->sources[first - 1] == span->sources[index])
		first--;
	struct flow_transfer transfer = first_transfer_of(span, in, index)[index - first];
	const struct span_part *part = span_part_of(span, index);
	if (!transfer.to && !part->is_transfer)
		transfer.to = step_arrival(in, &in->ranges.items[part->index], step_of(span, index));
	return transfer;
}

void span_check_return(const struct span *span, const struct segment_result *in, size_t index)
{
	struct flow_brief *brief = &span->briefs[index];
	const struct flow_brief *call = brief;
	do
		call = briefs_find_beginning(call, brief->level);
	while (call->ends);
	brief->is_unusual =
		span_part_of(span, index)->is_distant ||
		span_transfer(span, in, index).to != span_transfer(span, in, (size_t)(call - span->briefs)).from->end;
}

void span_check_returns(const struct span *span, const struct segment_result *in, size_t count)
{
	uint64_t return_addresses[UINT8_MAX + 2] = { 0 }; /* by level; the last is for what is no call */
	for (size_t i = 0, earlier = 0; i < count; i++) {
		earlier = (earlier + 1) & -(size_t)(i && span->sources[i - 1] == span->sources[i]);
		const struct flow_transfer *transfer = first_transfer_of(span, in, i) + earlier;
		struct flow_brief brief = span->briefs[i];
		bool goes_back = brief.ends & !span_part_of(span, i)->is_distant & (transfer->to != 0) &
				 (transfer->to == return_addresses[brief.level]);
		span->briefs[i].is_unusual = brief.is_unusual & !goes_back;
		return_addresses[brief.ends ? UINT8_MAX + 1 : brief.level] = transfer->from->end;
	}
}
