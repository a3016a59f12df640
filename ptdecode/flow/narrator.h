/* SPDX-License-Identifier: MIT */
/*
 * Writes one segment's transcript. An engine says which blocks ran and what happened between them; the narrator knows
 * the time and the thread, starts runs, leaves out what was not asked for, and keeps only the detail that is wanted.
 * Both engines go through it, so they can differ in nothing but the flow itself.
 *
 * Running out of memory is noted in the transcript, and the engine may carry on.
 */
#pragma once

#include "ptdecode/flow/plan.h"
#include "ptdecode/flow/transcript.h"

struct tally {
	struct flow_block *block;
	bool taken;
};

struct narrator {
	const struct plan *plan;
	struct transcript *out;
	struct clock clock; /* the engine feeds it */

	const struct trace_thread *thread;
	const struct space *space;
	bool context_is_fixed; /* no other thread or space comes up in this segment */
	uint64_t time;         /* of what is being told */
	uint64_t told_tsc;     /* the clock, when `time` was taken from it */
	bool tells_time;       /* the sink wants it, or it decides what is selected */
	bool muted;
	bool in_run;
	size_t joint; /* the next of the segment's to pass */
	size_t joint_offset;
	size_t told_asides;
	bool in_guest;
	bool next_in_guest; /* the engine sets it at a PIP; it holds from the next narrator_locate() */

	struct flow_block *last_block;
	uint32_t unreported;       /* instructions since the last hop */
	VEC(struct tally) tallies; /* held back until the engine has got through the segment */
};

/* Clears `out`, whose segment is set, and starts on it. A narrator begins as all zeroes and may be used again. */
void narrator_begin(struct narrator *narrator, const struct plan *plan, struct block_store *store,
		    struct transcript *out);
void narrator_free(struct narrator *narrator);

/* The PSB's header has been read. */
void narrator_header(struct narrator *narrator, const struct psb_header *header);

/* The engine got through the segment, with tracing on or off at its end. */
void narrator_end(struct narrator *narrator, bool flowing);

/* Catches up with the clock. Call it before the block or event that uses the packet after a timing packet. */
void narrator_tick(struct narrator *narrator);

/* Whether a tick now could change what is told. */
static inline bool narrator_minds_the_clock(const struct narrator *narrator)
{
	return narrator->tells_time && narrator->told_tsc != narrator->clock.tsc;
}

/* A tick where the thread, its space or the side of a virtual machine may have changed. */
void narrator_locate(struct narrator *narrator);

static inline bool narrator_is_changing_side(const struct narrator *narrator)
{
	return narrator->plan->guest_space && narrator->next_in_guest != narrator->in_guest;
}

/* Tracing comes on at `ip`, by the packet that ends at `offset` in the segment. It locates the thread first. */
void narrator_enabled(struct narrator *narrator, size_t offset, uint64_t ip);

/* The flow was stopped before `ip`, by the packets that end at `offset`; it goes on at `target` unless that is 0. */
void narrator_interrupted(struct narrator *narrator, size_t offset, uint64_t ip, uint64_t target);

/* The flow has used all packets up to `offset`. Only needed for asides with `need_libipt`. */
void narrator_reached(struct narrator *narrator, size_t offset);

enum outcome {
	STOPPED,      /* the trace ends before it says what the block's branch did */
	FELL_THROUGH, /* also for a block with no branch */
	BRANCHED,
};

/* For the block after which tracing went off, with the flow bound for `to`. */
static inline enum outcome outcome_of_leaving(uint8_t branch, uint64_t block_end, uint64_t to)
{
	return branch == FLOW_NO_BRANCH || (branch == FLOW_CONDITIONAL && to == block_end) ? FELL_THROUGH : BRANCHED;
}

/* `block` ran, and `to` is the next address, or 0. */
void narrator_block(struct narrator *narrator, struct flow_block *block, enum outcome outcome, uint64_t to);

/* The same for a draft. */
void narrator_draft(struct narrator *narrator, const struct flow_block *draft, enum outcome outcome, uint64_t to);

void narrator_event(struct narrator *narrator, enum flow_event_type type, uint64_t ip, uint64_t value);
void narrator_gap(struct narrator *narrator, uint64_t ip, const struct flow_gap *gap);

/* Counts instructions whose blocks or hops the engine adds to the transcript itself. False when they are left out. */
bool narrator_account(struct narrator *narrator, uint64_t instructions);

/*
 * Fills `ret`, but for its instructions, and returns whether leaving `block` like that is a hop. `space` is used only
 * when `to` is outside the block's mapping.
 */
bool hop_describe(struct flow_hop *ret, struct flow_block *block, enum outcome outcome, uint64_t to,
		  const struct space *space);
