/* SPDX-License-Identifier: MIT */
/*
 * One segment on its way through the fast engine.
 *
 * Each look-up in the transition cache depends on the one before, and a mispredicted branch costs as much as several.
 * So the engine steps a number of lanes in turn, with code that has no branch but "was it cached?", and the processor
 * overlaps their waits. A lane holds what that loop touches; its walker holds the rest, and does all that is rare.
 */
#pragma once

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/narrator.h"
#include "ptdecode/flow/transition.h"

enum {
	VECTOR_LANES = 8,
	MAX_LANES = 4 * VECTOR_LANES,
	BURST = 256, /* steps that a lane may take between two checks of its stack and log */

	RETURN_STACK_DEPTH = 64, /* the CPU's; older return addresses are forgotten */
	STACK_FLOOR = RETURN_STACK_DEPTH + 2,
	STACK_CEILING = STACK_FLOOR + 256,
	STACK_SIZE = STACK_CEILING + BURST * MAX_PUSHES + 8,
};

/* A transition that was taken. */
struct step {
	uint32_t passage;
	node_id arrived;
};

struct lane {
	const uint8_t *next; /* the packet after the token; for TOKEN_OTHER, the packet itself */
	uint64_t last_ip;
	uint64_t token;
	uint32_t hash;         /* of the token and *top */
	node_id *top;          /* the current node, above the return addresses */
	uint32_t below_peak;   /* how far `top` is under the highest that it has been */
	uint32_t fall;         /* the furthest that it has been under: past the CPU's depth, the trace is wrong */
	uint64_t instructions; /* that the narrator has yet to hear of */
	uint64_t salt;
	struct step *log;     /* where the next one goes */
	const uint8_t *skips; /* by the next nine bits of trace: the size of a packet there that means nothing */
	struct walker *walker;
};

/* What the lanes of one engine share. */
struct fast_cache {
	struct graph graph;
	struct transitions transitions;
	struct walker *walkers; /* all MAX_LANES */
	struct view *views;     /* a salt for each address space and code width */
	uint32_t view_count;
	uint64_t counted_steps;
	uint64_t skippable_packets; /* that a walker had to pass */
};

enum walker_state {
	WALKING,
	ARRIVED,
	GAVE_UP, /* the segment is for libipt */
};

struct walker {
	struct fast_cache *cache;
	struct narrator narrator;
	enum walker_state state;
	const uint8_t *end;
	bool tracing;
	uint8_t address_bits;

	/* The rest of a long TNT is fed as short ones; meanwhile the lane is parked and this is where it goes on. */
	const uint8_t *after_long_tnt;
	uint64_t long_bits;
	unsigned long_count;

	VEC(struct step) steps;    /* up to `count` they are settled, and wait to be counted; the lane's log follows */
	node_id stack[STACK_SIZE]; /* with NO_NODE under the oldest entry */
};

/* Moves the top by `growth`, on a way that took it up by `peak`. */
static inline void lane_move_top(struct lane *lane, int growth, uint32_t peak)
{
	lane->top += growth;
	lane->below_peak = MAX(lane->below_peak, peak) - (uint32_t)growth;
	lane->fall = MAX(lane->fall, lane->below_peak);
}

/* One copy of a handy size: what lands above the new top does no harm. */
static inline void copy_to_stack(node_id *top, const struct transition *transition)
{
	memcpy(top, (const char *)transition + offsetof(struct transition, stack), 4 * sizeof(*top));
}

/* stepper.c */

/* Loads the lane's next token: `left_over` if that is not 0, or else the next packet's. */
void lane_fetch(struct lane *lane, unsigned left_over);

/* Takes up to BURST steps in each lane, and stops early when one is no longer walking. */
void lanes_run(struct fast_cache *cache, struct lane *lanes, size_t count, bool skip_noise);

/* One step for a lane whose transition is not at its place. */
void lane_step_missed(struct lane *lane);

const uint8_t *lane_skips(bool needs_timing);

/* stepper_avx2.c */

bool lanes_have_avx2(void);

/* The same as lanes_run(). It scribbles on the walkers of the lanes after `count`, up to a multiple of VECTOR_LANES. */
void lanes_run_avx2(struct fast_cache *cache, struct lane *lanes, size_t count, bool skip_noise);

/* walker.c */

/* Starts on the segment that the walker's narrator has begun. */
void walker_start(struct lane *lane);

/* Deals with a token that was not at its place in the cache. Returns a transition to take, or NULL when it moved on. */
const struct transition *walker_resolve(struct lane *lane);

/* Makes room in the stack and the log for a burst. */
void walker_make_room(struct lane *lane);

/* log.c */

/* Tells the narrator what the lane has passed. Due before anything else is told. */
void lane_settle(struct lane *lane);

/* After a segment has been got through: adds its steps to their passages' counts. */
void lane_count_steps(struct lane *lane);

/* view.c */

/* The salt, in place, for an address space and code width; 0 when there are none left. */
uint64_t cache_salt(struct fast_cache *cache, const struct space *space, uint8_t address_bits);
void cache_free_views(struct fast_cache *cache);
