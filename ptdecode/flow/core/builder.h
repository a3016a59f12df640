/* SPDX-License-Identifier: MIT */
/*
 * Builds one segment's result. An engine reports which blocks ran and what happened between them; the builder knows the
 * time and the thread, starts runs, leaves out what was not selected, and keeps only the detail that is wanted. Both
 * engines go through it, so they can differ in nothing but the flow itself.
 *
 * Running out of memory is noted in the result, and the engine may carry on.
 */
#pragma once

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/core/result.h"
#include "ptdecode/input/filters.h"

struct pending_count {
	struct flow_block *block;
	bool taken;
	uint64_t target; /* 0 unless it is to be counted */
};

struct result_builder {
	const struct plan *plan;
	struct segment_result *out;
	struct clock clock; /* the engine feeds it */

	const struct trace_thread *thread;
	const struct space *space;
	bool context_is_fixed;  /* no other thread or space comes up in this segment */
	bool follows_kernel;    /* one does, and the kernel is traced, so it comes with no TIP.PGE */
	uint64_t kernel_change; /* when the kernel next patches itself, if it does in this segment; else UINT64_MAX */
	uint64_t running_since; /* when the flow last showed a thread come in */
	uint64_t time;          /* of what is being reported */
	uint64_t untimed_time;  /* the same, were it not for `tracks_time` */
	uint64_t last_tsc;      /* the clock, when `time` was taken from it */
	bool time_decides;      /* what is selected, or which thread and code run */
	bool tracks_time;       /* it does, or the sink wants it */
	bool deselected;
	bool in_run;
	size_t next_chunk; /* the next of the stream's chunks to start in this segment */
	size_t next_chunk_offset;
	size_t next_cpu_record;
	bool in_guest;
	bool next_in_guest; /* the engine sets it at a PIP; it holds from the next builder_locate() */

	struct flow_block *last_block;
	uint32_t unreported;                      /* instructions since the last transfer */
	VEC(struct pending_count) pending_counts; /* held back in case the engine gives up on the segment */
};

/* Clears `out`, whose segment is set, and starts on it. A builder begins as all zeroes and may be used again. */
void builder_begin(struct result_builder *builder, const struct plan *plan, struct block_store *store,
		   struct segment_result *out);
void builder_free(struct result_builder *builder);

/* The PSB's header has been read. */
void builder_header(struct result_builder *builder, const struct psb_header *header);

/* The engine has decoded the whole segment. `flowing` says that tracing is on at its end, at a known address. */
void builder_end(struct result_builder *builder, bool flowing);

/* Catches up with the clock. Call it before the block or event that uses the packet after a timing packet. */
void builder_tick(struct result_builder *builder);

/* Whether builder_tick() now could change the result. */
static inline bool builder_needs_tick(const struct result_builder *builder)
{
	return builder->tracks_time && builder->last_tsc != builder->clock.tsc;
}

/* The time that builder_tick() would move to, if it is later than `time`. */
static inline uint64_t builder_clock_time(const struct result_builder *builder)
{
	/* An estimate past the next PSB would put this stream's runs out of order. */
	uint64_t time = clock_now(&builder->clock);
	return time < builder->out->segment.end_time ? time : builder->out->segment.end_time;
}

/* builder_tick() to a time that the clock had earlier. Only where time decides nothing. */
void builder_tick_to(struct result_builder *builder, uint64_t time);

/* Whether tracing could now go off and come on again without a change to the result, or a call to the builder. */
bool builder_ignores_exits(const struct result_builder *builder);

/* builder_tick() for a place where the thread or its space may have changed, or a guest been entered or left. */
void builder_locate(struct result_builder *builder);

/* Whether a direct jump to `target` is the kernel's switch to another thread. Then call builder_switch() after it. */
static inline bool builder_switches_at(const struct result_builder *builder, uint64_t target)
{
	return builder->follows_kernel && target == builder->plan->switch_address && target && !builder->in_guest;
}

void builder_switch(struct result_builder *builder);

/* Goes on with the kernel's code as it is now, in the same thread. Due once `time` has reached `kernel_change`. */
void builder_follow_kernel_change(struct result_builder *builder);

static inline bool builder_guest_changes(const struct result_builder *builder)
{
	return builder->plan->guest_space && builder->next_in_guest != builder->in_guest;
}

/* Whether a direct branch that ends at `end` turns tracing off. Ask only before a TIP.PGD that has no address. */
static inline bool builder_leaves_filters(const struct result_builder *builder, uint64_t end, uint64_t target)
{
	return trace_branch_leaves_filters(builder->plan->trace, builder->thread, builder->time, end - 1, target);
}

/* Tracing comes on at `ip`, by the packet that ends at `offset` in the segment. It locates the thread first. */
void builder_enabled(struct result_builder *builder, size_t offset, uint64_t ip);

/* The flow was stopped before `ip`, by the packets that end at `offset`; it goes on at `target` unless that is 0. */
void builder_interrupted(struct result_builder *builder, size_t offset, uint64_t ip, uint64_t target);

/* The flow has used all packets up to `offset`. Only needed for CPU records with `need_libipt`. */
void builder_reached(struct result_builder *builder, size_t offset);

enum branch_outcome {
	STOPPED,      /* the trace ends before it says what the block's branch did */
	FELL_THROUGH, /* also for a block with no branch */
	BRANCHED,
};

/* For the block after which tracing went off, with the flow bound for `to`. */
static inline enum branch_outcome outcome_of_leaving(uint8_t branch, uint64_t block_end, uint64_t to)
{
	return branch == FLOW_NO_BRANCH || (branch == FLOW_CONDITIONAL && to == block_end) ? FELL_THROUGH : BRANCHED;
}

/* `block` ran, and `to` is the next address, or 0. */
void builder_block(struct result_builder *builder, struct flow_block *block, enum branch_outcome outcome, uint64_t to);

/* builder_block() for a block that is not in the store yet. */
void builder_draft(struct result_builder *builder, const struct flow_block *draft, enum branch_outcome outcome,
		   uint64_t to);

void builder_event(struct result_builder *builder, enum flow_event_type type, uint64_t ip, uint64_t value);
void builder_gap(struct result_builder *builder, uint64_t ip, const struct flow_gap *gap);

/*
 * Counts instructions whose blocks or transfers the engine adds to the result itself. False when they are not selected,
 * and must be left out.
 */
bool builder_account(struct result_builder *builder, uint64_t instructions);

/*
 * Fills `ret`, except for its instructions, and returns whether leaving `block` for `to` counts as a transfer. `space`
 * is used only when `to` is outside the block's mapping. `next` is the block at `to`, which saves a search, or NULL.
 */
bool transfer_describe(struct flow_transfer *ret, struct flow_block *block, enum branch_outcome outcome, uint64_t to,
		       const struct space *space, const struct flow_block *next);
