/* SPDX-License-Identifier: MIT */
/*
 * A path is the blocks that a transition passes, stored in as much detail as the sink wants. Only its `executed` ever
 * changes, so other threads may read it.
 */
#pragma once

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/core/result.h"
#include "ptdecode/flow/fast/graph.h"

enum {
	MAX_PATH_BLOCKS = 48,
	MAX_RANGE_STEPS = 256,    /* in one struct step_range */
	PATH_ROOM = 8 << 20,      /* for all paths, in 64-bit words */
	CALL_PATH_ROOM = 3 << 20, /* the same at FLOW_CALLS, without the transfers */
	TRANSFER_WORDS = sizeof(struct flow_transfer) / sizeof(uint64_t),
	MAX_PUSHES = 2, /* calls that a path leaves open */
};

/* A path while its transition is being worked out. */
struct path_draft {
	struct path_edge {
		node_id from;
		node_id to; /* NO_NODE for a return whose call came before the path */
		bool taken;
		node_counts counts; /* from the path's start through this edge */
		node_counts peak;   /* the greatest that those have been, which has the greatest depth */
	} edges[MAX_PATH_BLOCKS];
	unsigned count;
	bool ends_with_tip;
};

/* All but `executed`, `count` and `has_target` is for FLOW_CALLS. lister.c reads the first eight bytes as one word. */
struct block_path {
	union {
		uint32_t executed; /* at FLOW_COUNTS */
		struct {
			uint8_t instructions;
			uint8_t trailing_instructions; /* those after the last transfer */
			uint8_t branches;              /* that use the trace */
			bool is_unusual;               /* one of its briefs is */
		};
	};
	uint8_t count; /* of the items */
	union {
		bool returns;    /* the last transfer's destination was on the stack */
		bool has_target; /* at FLOW_COUNTS: the node that the last block went to follows the items */
	};
	int8_t jumps_first; /* -1, as a mask, when it jumps to another function outside any call of its own; else 0 */
	int8_t growth;      /* the level after its last brief */

	/* By detail: a 32-bit node << 1 | taken for each block; briefs that count from its start; or block pointers. */
	uint64_t items[];
};

/* How many 64-bit words the paths may take, and how many their table has. */
static inline uint32_t path_room(enum flow_detail detail)
{
	return detail == FLOW_CALLS ? CALL_PATH_ROOM : PATH_ROOM;
}

static inline size_t path_table_words(enum flow_detail detail)
{
	return detail == FLOW_CALLS ? (1 + TRANSFER_WORDS) * CALL_PATH_ROOM : PATH_ROOM;
}

/*
 * At FLOW_CALLS, most passes only read the briefs. So those lie close together, and the table goes on with room for a
 * transfer for each of their words. That for a path's first word holds its last block and
 * its first address.
 */
static inline struct flow_transfer *path_transfers(const struct block_path *path, const uint64_t *paths)
{
	return (struct flow_transfer *)(paths + CALL_PATH_ROOM) + (path->items - paths);
}

static inline struct flow_block **path_last_block(const struct block_path *path, const uint64_t *paths)
{
	return &path_transfers(path, paths)[-1].from;
}

static inline uint64_t *path_start(const struct block_path *path, const uint64_t *paths)
{
	return &path_transfers(path, paths)[-1].to;
}

/* Stores a draft, which at FLOW_CALLS is not empty. Returns the path's size in 64-bit words. */
uint32_t path_write(uint64_t *paths, uint32_t index, const struct plan *plan, const struct graph *graph,
		    const struct space *space, const struct path_draft *draft);

static inline struct block_path *path_at(const uint64_t *paths, uint32_t index)
{
	return (struct block_path *)&paths[index];
}

/* A transition that a lane took. */
struct logged_step {
	uint32_t path;
};

/* At FLOW_CALLS: the address after the step with this index in the range. Only that tells where a path returns to. */
static inline uint64_t step_arrival(const struct segment_result *result, const struct step_range *range, size_t index)
{
	if (UNLIKELY(index + 1 == range->step_count))
		return range->arrival;
	return *path_start(path_at(result->paths, result->steps.items[range->first_step + index + 1].path),
			   result->paths);
}
