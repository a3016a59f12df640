/* SPDX-License-Identifier: MIT */
/* What an engine found in one segment, kept until it is that segment's turn to be delivered. */
#pragma once

#include "ptdecode/flow/block.h"
#include "ptdecode/flow/segment.h"

/* An event, and where it stands among the hops or blocks. */
struct mark {
	size_t position;
	struct flow_event event; /* the `value` of a gap or an aside is its index in the transcript or segment */
};

struct transcript_run {
	struct flow_run run;
	size_t first_position;
	size_t first_mark;
};

struct transcript {
	struct segment segment;
	struct block_store *store; /* a reference */

	VEC(struct transcript_run) runs;
	VEC(struct mark) marks;
	VEC(struct flow_gap) gaps;
	VEC(struct flow_hop) hops;
	VEC(struct flow_block *) blocks;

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

/* Hops or blocks, whichever it holds. */
static inline size_t transcript_position(const struct transcript *transcript)
{
	return transcript->hops.count + transcript->blocks.count;
}

/* Forgets what was found, and keeps the segment and the memory. */
void transcript_clear(struct transcript *transcript);

/* Lets go of the segment and the blocks, and keeps the memory. */
void transcript_release(struct transcript *transcript);

void transcript_free(struct transcript *transcript);
DEFINE_CLEANUP(struct transcript *, transcript_free)
