/* SPDX-License-Identifier: MIT */
/*
 * A lane is one segment on its way through the fast engine. Private to fast/.
 *
 * Each look-up in the transition cache depends on the one before, and a mispredicted branch costs as much as several.
 * So the engine steps a number of lanes in turn, in an inner loop that has no branch but "was it cached?", and the
 * processor overlaps their waits. struct simd_lane holds what that loop touches. struct slow_state holds the rest, for
 * the slow step, which handles all that is rare.
 */
#pragma once

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/core/builder.h"
#include "ptdecode/flow/fast/fast.h"
#include "ptdecode/flow/fast/sieve.h"
#include "ptdecode/flow/fast/transition.h"

enum {
	AVX2_LANES = 8,
	AVX512_LANES = 16,
	USUAL_LANES = 5 * AVX512_LANES, /* a group for each stage in vector/loop.h */
	MAX_LANES = 128,
	MANY_TRANSITIONS = 100000,
	BURST = MAX_RANGE_STEPS, /* steps that a lane may take between two checks of its stack and log */
	MOST_BITS_TO_REFILL = 31 - 2 * SHORT_TNT_BITS,

	RETURN_STACK_DEPTH = 64, /* the CPU's; older return addresses are forgotten */
	TOO_FAR_BELOW = 1 << 16, /* a return went to one of those, so the trace is wrong; no call undoes this */
	STACK_FLOOR = RETURN_STACK_DEPTH + 2,
	STACK_CEILING = STACK_FLOOR + 256,
	STACK_SPARE = STACK_CEILING + BURST * MAX_PUSHES + 8, /* what a vector loop writes to for an idle lane */
	STACK_SIZE = STACK_SPARE + 4,
};

_Static_assert(MAX_LANES % AVX512_LANES == 0, "the vector loops work on whole vectors of lanes");

/*
 * Bits are read ahead of their use, but never past another kind of packet. A TIP is passed only once it has been used;
 * `last_ip` may hold its address before that, since reading it again gives the same.
 */
struct simd_lane {
	const uint8_t *next;
	uint64_t last_ip;
	uint64_t bits; /* the oldest is the highest; the rest are 0 */
	uint32_t bit_count;
	uint32_t branch;         /* the number of the next, as in struct time_mark; only right at FLOW_CALLS */
	const uint8_t *tnt;      /* for LANE_UNSIEVED: the packet that the bits are from */
	bool passes_exits;       /* the inner loop may take TIP.PGD and TIP.PGE */
	node_id *top;            /* the current node, above the return addresses */
	uint32_t below_peak;     /* how far `top` is under the highest that it has been, or TOO_FAR_BELOW */
	uint64_t instructions;   /* not yet reported to the builder */
	struct logged_step *log; /* where the next step is logged */
	struct slow_state *slow;
};

/* What the lanes of one engine share. */
struct fast_cache {
	struct fast_engine *engine;
	struct graph graph;
	struct transitions transitions;
	struct slow_state *slow_states; /* all MAX_LANES */
	struct asid_entry *asids;       /* one for each address space and code width */
	struct asid_entry *last_asid;   /* that was found, or NULL */
	uint32_t asid_count;
	uint64_t counted_steps;
	enum flow_vectors vectors;
	bool saw_filler; /* lately, so segments are sieved from their start */
	bool saw_exit;   /* from the filters: from then on, it pays to look for them in the inner loops */
};

/* Whether it has outgrown the processor's nearer caches. */
static inline bool cache_is_large(const struct fast_cache *cache)
{
	return cache->transitions.count > MANY_TRANSITIONS || cache->transitions.plan->options.acts_as_if_large;
}

/*
 * An inner loop knows only packets that steer the flow. Where the trace has filler (padding, MTC and CYC) between
 * those, the lane reads a sieved copy of that part from `buffer`.
 */
struct lane_input {
	const uint8_t *end;    /* of the segment */
	const uint8_t *resume; /* where the segment goes on after `buffer`; NULL when that is not in use */
	bool has_filler;
	size_t buffer_size;
	uint8_t buffer[SIEVE_ROOM];
};

/* Each takes all that the one before it does, and is slower. */
enum lane_kind {
	LANE_PLAIN,    /* its loop takes short TNTs, and TIPs that come in their turn */
	LANE_GENERAL,  /* also long TNTs and deferred TIPs; it holds the bits of one TNT at most */
	LANE_UNSIEVED, /* also gaps for missing code, which have to know their place in the segment */
};

enum lane_status {
	LANE_RUNNING,
	LANE_CHANGED_KIND, /* it goes on in another loop */
	LANE_STARTS_AGAIN, /* as another kind */
	LANE_DONE,
	LANE_GAVE_UP, /* the segment is for libipt */
};

/* What a lane knows of the gaps in its segment, as in struct resync. */
struct lane_gaps {
	bool in_overflow; /* the last packet was an OVF */
	bool has_resumed; /* after `last` */
	struct flow_gap last;
	uint64_t resume_ip;
};

struct slow_state {
	struct fast_cache *cache;
	struct result_builder builder;
	enum lane_status status;
	enum lane_kind kind;
	bool is_probe; /* it started as LANE_PLAIN, so its kind at the end is the one that its segment needs */
	struct code_view view;
	int pips; /* since the last other packet of the flow */
	struct lane_gaps gaps;
	struct lane_input input;

	/* Time that only labels transfers is not followed packet by packet, but listed in the result's marks. */
	bool marks_time;
	size_t next_mark;       /* the builder has been told of those before */
	size_t next_deferrable; /* those before stay at their branch */
	uint32_t flushed_branch;

	step_list *steps;          /* lane.log points past its end; it is the result's list or `uncounted` */
	step_list uncounted;       /* steps to count that the result lacks; held back until the segment is done */
	node_id stack[STACK_SIZE]; /* with NO_NODE under the oldest entry */
};

/* Moves the top of the stack by `growth`, after calls that raised it by at most `peak` on the way. */
static inline void lane_move_top(struct simd_lane *lane, int growth, uint32_t peak)
{
	lane->top += growth;
	lane->below_peak = MAX(lane->below_peak, peak) - (uint32_t)growth;
	lane->below_peak = lane->below_peak > RETURN_STACK_DEPTH ? TOO_FAR_BELOW : lane->below_peak;
}

static inline bool lane_is_tracing(const struct simd_lane *lane)
{
	return *lane->top != OFF_NODE;
}

/* Copies a fixed 16 bytes, in one instruction: what lands above the new top does no harm. */
static inline void copy_to_stack(node_id *top, const struct transition *transition)
{
	memcpy(top, (const char *)transition + offsetof(struct transition, stack), 4 * sizeof(*top));
}

static inline void lane_drop_bits(struct simd_lane *lane, unsigned count)
{
	lane->bits <<= count;
	lane->bit_count -= count;
}

/* fast.c */

/* For a lane that has stopped. True when it was done, and now runs another segment as this kind. */
bool lane_start_next_segment(struct simd_lane *lane, enum lane_kind kind);

/* loop.c */

/* Takes up to BURST steps in each lane, and may stop early once one is no longer LANE_RUNNING. */
void lanes_run(struct fast_cache *cache, struct simd_lane *lanes, size_t count);

/* lanes_run() for lanes of any kind but LANE_PLAIN. */
void lanes_run_general(struct fast_cache *cache, struct simd_lane *lanes, size_t count);

/* vector/. The lanes are all LANE_PLAIN or, at FLOW_TOTALS and FLOW_COUNTS, all LANE_GENERAL. */

void lanes_run_avx2(struct fast_cache *cache, struct simd_lane *lanes, size_t count);
void lanes_run_avx512(struct fast_cache *cache, struct simd_lane *lanes, size_t count);

/* input.c */

void lane_input_start(struct slow_state *slow, const uint8_t *segment_end);

/* Reads past padding and timing to the next other packet. The lane must hold no bits, or need a deferred TIP. */
enum packet_status lane_read_packet(struct simd_lane *lane, struct packet *ret);

/* Once filler has been seen, sieves the trace ahead into the buffer. The lane must hold no bits. */
void lane_run_sieve(struct simd_lane *lane);

/* slow_step.c */

/* Starts on the segment that the lane's builder has begun. */
void lane_start(struct simd_lane *lane, enum lane_kind kind);

/* Gets one branch or one event further without a transition. */
void lane_slow_step(struct simd_lane *lane);

/* walk.c */

/* Makes room in the stack and the log for a burst. */
void lane_make_room(struct simd_lane *lane);

/* paging.c */

/* How many writes to CR3 come before `stop_ip`, or before the next branch that needs the trace. -1 when it cannot tell.
 */
int lane_count_cr3_writes(const struct simd_lane *lane, uint64_t stop_ip);

/* log.c */

/* Reports the lane's instructions and logged steps to the builder. Call it before any other report or move. */
void lane_flush_log(struct simd_lane *lane);

/* Starts to load what that will read, so that the waits of several lanes overlap. */
void lane_prefetch_flush(const struct simd_lane *lane);

/* With `marks_time`: notes that the clock's time holds from the lane's next branch on. */
void lane_mark_time(struct simd_lane *lane);

/* A deferred TIP is for the branch with this number: the timing packets before the TIP hold from there on. */
void lane_defer_marks(struct simd_lane *lane, uint32_t branch);

/* Flushes the log, and counts a branch that the slow step is about to report, at its time. */
void lane_count_branch(struct simd_lane *lane);

/* Once a segment is done: adds its steps to the counts of their paths. */
void lane_count_steps(struct simd_lane *lane);

/* asid.c */

/* The ASID of an address space and code width, shifted by ASID_SHIFT; 0 when there are none left. */
uint64_t asid_of(struct fast_cache *cache, const struct space *space, uint8_t address_bits);
void asids_free(struct fast_cache *cache);
