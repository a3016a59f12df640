/* SPDX-License-Identifier: MIT */
/* Lists a result's transfers as briefs, a span at a time, and finds the way back to each. Private to fast/. */
#pragma once

#include "ptdecode/flow/calls/brief.h"
#include "ptdecode/flow/calls/span.h"
#include "ptdecode/flow/fast/path.h"

enum {
	MAX_RANGE_BRIEFS = MAX_RANGE_STEPS * MAX_PATH_BLOCKS, /* nor has it more branches or ticks */
	USUAL_MARK_SPACING = 32,                              /* in branches */
};

_Static_assert(MAX_RANGE_STEPS <= 1 << SOURCE_STEP_BITS, "a source must have room for any step of a range");

/* All zeroes is a new one. */
struct lister {
	/* Set these for each result. */
	const struct segment_result *in;
	flow_transfer_test *is_skippable;
	bool has_avx2;
	bool has_time;    /* or else `time` holds for the whole span */
	size_t next_mark; /* 0 */
	uint64_t time;    /* at the last brief, or at a later event */
	uint32_t instructions;

	/* The span is briefs.items from `first` on. Indexes count from there. */
	brief_list briefs;
	size_t first;
	VEC(uint32_t) sources;
	VEC(struct span_part) parts;
	uint32_t branches; /* the next number that is free */
	uint32_t tick;
	uint8_t level;

	uint16_t ticks[MAX_SPAN_SIZE + USUAL_MARK_SPACING];
	uint64_t times[MAX_SPAN_SIZE + 1];
};

void lister_free(struct lister *lister);

/* Starts a span after the briefs that there are. All of these return false when memory ran out. */
bool lister_start(struct lister *lister);

/* Whether the span has to end before more is added. */
static inline bool lister_is_full(const struct lister *lister)
{
	return MAX(MAX(lister->branches, lister->tick), lister->sources.count) + MAX_RANGE_BRIEFS + 2 >= MAX_SPAN_SIZE;
}

bool lister_add_range(struct lister *lister, const struct step_range *range);
bool lister_add_transfer(struct lister *lister, size_t index);

/* Puts an unusual brief after the last, where searches stop. The span is good until the lister next changes. */
struct span lister_seal(struct lister *lister);

static inline size_t listed_count(const struct lister *lister)
{
	return lister->sources.count;
}

/* The transfer that a brief stands for. Its `instructions` mean nothing. */
struct flow_transfer span_transfer(const struct span *span, const struct segment_result *in, size_t index);

/* Makes an unchecked return usual if it goes where its call came from. That call has to be in the span. */
void span_check_return(const struct span *span, const struct segment_result *in, size_t index);

/* The same for all among the first `count` briefs, which is quicker where there are many. */
void span_check_returns(const struct span *span, const struct segment_result *in, size_t count);
