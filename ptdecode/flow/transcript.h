/* SPDX-License-Identifier: MIT */
/* What an engine found in one segment, kept until it is that segment's turn to be delivered. */
#pragma once

#include "ptdecode/flow/passage.h"
#include "ptdecode/flow/segment.h"

typedef VEC(struct flow_hop) hop_list;
typedef VEC(struct flow_block *) block_list;

/* An event, and where it stands among the hops, blocks and steps. */
struct mark {
	size_t position;
	struct flow_event event; /* the `value` of a gap or an aside is its index in the transcript or segment */
};

struct transcript_run {
	struct flow_run run;
	size_t first_position;
	size_t first_mark;
};

enum {
	MAX_STRIDE = 256 /* in steps */
};

/* Steps that stand together, with no event among them. At FLOW_CALLS the last one has a hop. */
struct stride {
	size_t position;
	size_t first_step;
	uint32_t step_count;
	uint32_t unreported; /* instructions before it that belong to its first hop */
};

struct transcript {
	struct segment segment;
	struct block_store *store; /* a reference */

	VEC(struct transcript_run) runs;
	VEC(struct mark) marks;
	VEC(struct flow_gap) gaps;
	hop_list hops;
	block_list blocks;

	/* Nearly all hops or blocks are kept as steps, in a tenth of the room, until replay.h unfolds them. */
	step_list steps;
	VEC(struct stride) strides;
	const uint64_t *passages; /* the store's, as are the nodes */
	const struct node *nodes;

	uint64_t counts_checksum; /* for --verify: the sum of block_checksum() over all that was counted */
	uint64_t last_time;
	bool starts_flowing; /* its first mark is a FLOW_EVENT_ENABLED that only repeats the PSB's address */
	bool ends_flowing;
	bool by_libipt;
	bool out_of_memory;

	size_t next_run; /* those up to end_run are yet to be delivered */
	size_t end_run;
	struct transcript *next_spare;
};

static inline size_t transcript_position(const struct transcript *transcript)
{
	return transcript->hops.count + transcript->blocks.count + transcript->steps.count;
}

/* Forgets what was found, and keeps the segment and the memory. */
void transcript_clear(struct transcript *transcript);

/* Lets go of the segment and the blocks, and keeps the memory. */
void transcript_release(struct transcript *transcript);

void transcript_free(struct transcript *transcript);
DEFINE_CLEANUP(struct transcript *, transcript_free)
