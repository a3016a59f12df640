/* SPDX-License-Identifier: MIT */
/* What an engine found in one segment, kept until it is that segment's turn to be delivered. */
#pragma once

#include "ptdecode/flow/core/block.h"
#include "ptdecode/flow/packet/segment.h"

typedef VEC(struct flow_transfer) transfer_list;
typedef VEC(struct flow_block *) block_list;
typedef VEC(struct flow_brief) brief_list;

/*
 * The fast engine stores most of its transfers or blocks as steps, in a tenth of the room. What a step holds is private
 * to that engine, and fast_expand() turns it into what the sink gets.
 */
struct logged_step;
typedef VEC(struct logged_step) step_list;

/* An event, and where it stands in the flow. A position counts the transfers, blocks and steps before it. */
struct result_event {
	size_t position;
	struct flow_event event; /* for a gap, CPU record or calls, `value` is its index in the result or segment */
};

struct result_run {
	struct flow_run run;
	size_t first_position;
	size_t first_event;
	uint64_t untimed_start; /* run.time as a sink that wants no time would see it, unless time decides anything */
};

/* Consecutive steps with no event among them. At FLOW_CALLS the last one has a transfer. */
struct step_range {
	size_t position;
	size_t first_step;
	uint32_t step_count;
	uint32_t unreported;   /* instructions before it that belong to its first transfer */
	uint32_t first_branch; /* as in struct time_mark */
	uint64_t arrival;      /* at FLOW_CALLS, the address after its last step */
};

struct result_calls {
	size_t first;            /* in the result's calls, briefs or tallies */
	struct flow_calls calls; /* without its pointers to those, or to functions */
};

struct segment_result {
	struct segment segment;
	struct block_store *store; /* a reference; NULL at FLOW_TOTALS */

	VEC(struct result_run) runs;
	VEC(struct result_event) events;
	VEC(struct flow_gap) gaps;
	transfer_list transfers;
	block_list blocks;
	VEC(struct result_calls) call_groups; /* one for each FLOW_EVENT_CALLS or FLOW_EVENT_TALLIES */
	VEC(struct flow_call) calls;
	brief_list briefs;
	VEC(struct flow_tally) tallies;
	struct flow_call_filter call_filter; /* set with the segment */

	/* The fast engine's steps, and the table that they refer to. */
	step_list steps;
	VEC(struct step_range) ranges;
	VEC(struct time_mark) marks; /* stand for the FLOW_EVENT_TIMEs within ranges, until fast_resolve() */
	const uint64_t *paths;       /* owned by the store */

	uint64_t counts_checksum; /* for --verify: the sum of each counted block's checksum and target */
	uint64_t last_time;
	uint64_t disputed_returns; /* as in flow_summary; only libipt's engine counts them */
	bool starts_flowing;       /* its first event is a FLOW_EVENT_ENABLED that only repeats the PSB's address */
	bool ends_flowing;
	bool by_libipt;
	bool time_decides; /* as in result_builder */
	bool was_kept;     /* by an earlier pass, and so needs no decoding */
	bool out_of_memory;

	size_t next_run; /* those up to end_run are yet to be delivered */
	size_t end_run;
	bool has_borrowed; /* the lists of the delivery's scratch result */
	struct segment_result *next_spare;
};

static inline size_t result_position(const struct segment_result *result)
{
	return result->transfers.count + result->blocks.count + result->steps.count;
}

/* Forgets what was found, and keeps the segment and the memory. */
void result_clear(struct segment_result *result);

/* Releases the segment and the block store, and keeps the memory for the next segment. */
void result_release(struct segment_result *result);

/* Replaces the runs, events, transfers and calls of `to` by copies. False when memory ran out. */
bool result_copy_flow(struct segment_result *to, const struct segment_result *from);

/* Exchanges the runs, events, transfers and calls of two results. */
void result_swap_flow(struct segment_result *a, struct segment_result *b);

void result_free(struct segment_result *result);
