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
#include "ptdecode/flow/sieve.h"
#include "ptdecode/flow/transition.h"

enum {
	VECTOR_LANES = 8,
	MAX_LANES = 4 * VECTOR_LANES,
	BURST = MAX_STRIDE, /* steps that a lane may take between two checks of its stack and log */
	MOST_BITS_TO_REFILL = 31 - 2 * SHORT_TNT_BITS,

	RETURN_STACK_DEPTH = 64, /* the CPU's; older return addresses are forgotten */
	STACK_FLOOR = RETURN_STACK_DEPTH + 2,
	STACK_CEILING = STACK_FLOOR + 256,
	STACK_SIZE = STACK_CEILING + BURST * MAX_PUSHES + 8,
};

/*
 * Bits are read ahead of their use, but never past another kind of packet. A TIP is passed only once it has been used;
 * `last_ip` may hold its address before that, since reading it again gives the same.
 */
struct lane {
	const uint8_t *next;
	uint64_t last_ip;
	uint32_t bits; /* the oldest is the highest; the rest are 0 */
	uint32_t bit_count;
	node_id *top;          /* the current node, above the return addresses */
	uint32_t below_peak;   /* how far `top` is under the highest that it has been */
	uint32_t fall;         /* the furthest that it has been under: past the CPU's depth, the trace is wrong */
	uint64_t instructions; /* that the narrator has yet to hear of */
	struct step *log;      /* where the next one goes */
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
	bool has_vectors;
};

/*
 * The inner loop knows short TNTs and TIPs alone. Where the trace has padding and timing between those, or a long TNT,
 * the lane makes a detour through a rewritten copy.
 */
struct feed {
	const uint8_t *end;            /* of the segment */
	const uint8_t *resume;         /* where in it the detour ends; NULL when the lane is on none */
	const uint8_t *after_deferred; /* the lane's place when it had read its last deferred TIP */
	bool has_noise;
	bool is_long_tnt;
	size_t detour_size;
	uint8_t detour[SIEVE_ROOM];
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
	struct viewpoint viewpoint;
	bool tracing;
	struct feed feed;

	step_list *steps;          /* the lane's log follows these: the transcript's, or the next */
	step_list uncounted;       /* until the segment has been got through */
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

static inline void lane_drop_bits(struct lane *lane, unsigned count)
{
	lane->bits <<= count;
	lane->bit_count -= count;
}

/* For a token that is not at its first place. NULL when it is for walker_step(). */
static inline const struct transition *walker_transition(struct walker *walker, struct token token)
{
	return transitions_get(&walker->cache->transitions, &walker->cache->graph, &walker->viewpoint, token);
}

/* stepper.c */

/* Takes up to BURST steps in each lane, and may stop early once one is no longer walking. */
void lanes_run(struct fast_cache *cache, struct lane *lanes, size_t count);

/* stepper_avx2.c */

/* The same. It scribbles on the walkers of the lanes after `count`, up to a multiple of VECTOR_LANES. */
void lanes_run_avx2(struct fast_cache *cache, struct lane *lanes, size_t count);

/* feed.c */

void feed_start(struct feed *feed, const uint8_t *segment_end);

/* Reads past padding and timing to the next other packet. The lane must hold no bits. */
enum packet_status lane_read_packet(struct lane *lane, struct packet *ret);

/* The same for a branch that needs a TIP while the lane holds bits. Invalid if those are from more than one TNT. */
enum packet_status lane_read_deferred(struct lane *lane, struct packet *ret);

/* Makes the long TNT that was just read the lane's next bits. */
void lane_feed_long_tnt(struct lane *lane, const struct packet *packet);

/* Readies the trace ahead for the inner loop. The lane must hold no bits. */
void lane_sift(struct lane *lane);

/* walker.c */

/* Starts on the segment that the walker's narrator has begun. */
void walker_start(struct lane *lane);

/* Gets one branch or one event further without a transition. */
void walker_step(struct lane *lane);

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
