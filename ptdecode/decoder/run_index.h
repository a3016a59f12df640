/* SPDX-License-Identifier: MIT */
/*
 * Random access to a trace. The index lists every run, so that any instruction of any thread can be named, and an
 * excerpt holds the blocks and events of a few runs, decoded from their segments alone.
 */
#pragma once

#include "ptdecode/flow/flow.h"

struct decoder;

struct indexed_run {
	const struct trace_thread *thread;
	const struct space *space;
	const struct trace_stream *stream;
	uint64_t segment;
	uint64_t time;
	uint64_t position; /* how many instructions the thread had executed before it */
	uint64_t instructions;
	uint32_t ordinal; /* among the runs of its segment */
};

/* All zeroes is an empty one. */
struct run_index {
	VEC(struct indexed_run) runs; /* in the order of delivery */
	bool is_whole;

	VEC(uint64_t) positions;    /* by thread index: its instructions so far */
	VEC(uint32_t) segment_runs; /* by segment: its runs so far */
	struct flow_cache *cache;   /* for decodes of chosen segments, and for repeated passes */
	struct kept_block *blocks;  /* what excerpts point to */
};

/* For the decoder, which fills the index in passing whenever it decodes a whole trace in order. */
bool run_index_begin(struct decoder *decoder, const struct flow_options *options, const struct flow_sink *sink);
int run_index_add(struct run_index *index, const struct flow_run *run);
void run_index_free(struct run_index *index);

/* Whether decoder->index holds just the runs that a pass with the user's options shows. */
bool decoder_index_is_of_selection(const struct decoder *decoder);

/* Makes decoder->index whole, by a pass of its own if none has filled it. The trace must have been read to its end. */
int decoder_index_runs(struct decoder *decoder);

typedef VEC(size_t) run_numbers; /* indexes into run_index.runs */

/*
 * Decodes the segments that hold `count` runs. The sink also sees the other runs of those segments. Blocks' notes last
 * from one call to the next, so of the sinks at FLOW_BLOCKS only one may use them.
 */
int decode_segments_of(struct decoder *decoder, const size_t *runs, size_t count, const struct flow_sink *sink);

/* The main pass, for a sink at FLOW_BLOCKS that wants only the runs that hold the last `count` instructions. */
int decode_last_instructions(struct decoder *decoder, const struct flow_sink *sink, uint64_t count);

/* A block that ran or, when `block` is NULL, an event. */
struct excerpt_item {
	struct flow_block *block; /* lives as long as the trace; equal blocks are one object; it has no note */
	uint32_t event;           /* in excerpt.events */
};

struct excerpt_event {
	struct flow_event event; /* its `gap` and `cpu_record` are NULL */
	struct flow_gap gap;
};

/* All zeroes is an empty one. */
struct excerpt {
	VEC(struct excerpt_run {
		size_t first_item;
		size_t end_item;
	})
	runs; /* one for each run that was asked for */
	VEC(struct excerpt_item) items;
	VEC(struct excerpt_event) events;
};

/* Replaces the contents of `excerpt` by those of `count` runs, whose numbers ascend. */
int excerpt_read(struct excerpt *excerpt, struct decoder *decoder, const size_t *runs, size_t count);
void excerpt_free(struct excerpt *excerpt);

/* The item's event, with its gap. That is good until the excerpt changes. */
struct flow_event excerpt_event(const struct excerpt *excerpt, const struct excerpt_item *item);

static inline struct flow_run indexed_flow_run(const struct indexed_run *run)
{
	return (struct flow_run){ .thread = run->thread,
				  .space = run->space,
				  .stream = run->stream,
				  .segment = run->segment,
				  .time = run->time,
				  .instructions = run->instructions };
}
