/* SPDX-License-Identifier: MIT */
/*
 * Finds the whole calls in a list of briefs, without pairing each call with its return. A stretch has only whole calls
 * if it ends at the level where it began, and never goes beneath that. The searches for such places take eight briefs
 * at a time.
 */
#pragma once

#include "ptdecode/flow/flow.h"

enum {
	BRIEF_SEARCH_WIDTH = 8 /* a search may read so many briefs past what it finds, in its direction */
};

/* The level of the function that ran up to the transfer, and of the one that runs after it. */
static inline uint8_t level_before(struct flow_brief brief)
{
	return (uint8_t)(brief.level - !brief.ends);
}

static inline uint8_t level_after(struct flow_brief brief)
{
	return (uint8_t)(brief.level - !brief.begins);
}

/*
 * For a transfer from a function at `level`, with no counts. A return is unusual unless `is_compressed`, since only
 * then is it sure to go where its call came from. `is_skippable` may be NULL.
 */
struct flow_brief brief_of(const struct flow_transfer *transfer, uint8_t level, bool is_compressed,
			   flow_transfer_test *is_skippable);

/* Whether it would be usual, if it went where its call came from. */
static inline bool is_unchecked_return(struct flow_brief brief)
{
	return brief.is_unusual && brief.ends;
}

/*
 * The first from `brief` on that is unusual, or ends the function at `level`, or lies more than FLOW_MAX_CALL_DEPTH
 * above that. There has to be one.
 */
struct flow_brief *briefs_find_end(struct flow_brief *brief, uint8_t level);

/* The last before `end` that began the function at `level`. There has to be one, and nothing unusual after it. */
const struct flow_brief *briefs_find_beginning(const struct flow_brief *end, uint8_t level);
