/* SPDX-License-Identifier: MIT */
#include "ptdecode/decoder/run_index.h"

#include <uthash.h>

#include "base/table.h"
#include "ptdecode/decoder/decoder.h"

enum {
	LEAD_INSTRUCTIONS = 1000,  /* so that a listing has its headings as it would after all that went before */
	MAX_SERIAL_SEGMENTS = 256, /* for fewer, warming a second job's caches costs more than it saves */
};

struct kept_block {
	struct block_key {
		uint64_t ip, end;
		const struct mapping *mapping;
		uint64_t kind; /* the branch and the address size */
	} key;
	struct flow_block *block;
	UT_hash_handle hh;
};

static bool selects_all(const struct flow_options *options)
{
	return !options->tid && !options->from_time && !options->to_time && !options->first_segment &&
	       !options->segment_count;
}

bool decoder_index_is_of_selection(const struct decoder *decoder)
{
	return decoder->index.is_whole && selects_all(&decoder->options->flow);
}

bool run_index_begin(struct decoder *decoder, const struct flow_options *options, const struct flow_sink *sink)
{
	struct run_index *index = &decoder->index;
	if (index->is_whole || sink->detail < FLOW_CALLS || decoder_is_sampled(decoder) ||
	    !trace_is_complete(decoder->trace) || !selects_all(options))
		return false;
	index->runs.count = index->positions.count = index->segment_runs.count = 0;
	return true;
}

int run_index_add(struct run_index *index, const struct flow_run *run)
{
	uint64_t *position = TABLE_AT(&index->positions, run->thread->index);
	uint32_t *ordinal = TABLE_AT(&index->segment_runs, run->segment);
	if (!position || !ordinal ||
	    !VEC_PUSH(&index->runs, (struct indexed_run){ run->thread, run->space, run->stream, run->segment, run->time,
							  *position, run->instructions, (*ordinal)++ }))
		return -ENOMEM;
	*position += run->instructions;
	return 0;
}

void run_index_free(struct run_index *index)
{
	struct kept_block *kept = index->blocks;
	HASH_CLEAR(hh, index->blocks);
	while (kept)
		free(TAKE_AND_SET(kept, kept->hh.next));
	flow_cache_free(index->cache);
	VEC_FREE(&index->runs);
	VEC_FREE(&index->positions);
	VEC_FREE(&index->segment_runs);
	*index = (struct run_index){ 0 };
}

static struct flow_options unselected_options(const struct decoder *decoder)
{
	const struct flow_options *asked = &decoder->options->flow;
	return (struct flow_options){ .engine = asked->engine, .vectors = asked->vectors, .jobs = asked->jobs };
}

static bool is_any_transfer(UNUSED const struct flow_transfer *transfer)
{
	return true;
}

int decoder_index_runs(struct decoder *decoder)
{
	struct flow_options options = unselected_options(decoder);
	struct flow_sink sink = { .detail = FLOW_CALLS, .is_skippable = is_any_transfer };
	return decoder->index.is_whole ? 0 : decoder_extra_pass(decoder, &options, &sink);
}

static int compare_segments(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

int decode_segments_of(struct decoder *decoder, const size_t *runs, size_t count, const struct flow_sink *sink)
{
	struct run_index *index = &decoder->index;
	if (!count)
		return 0;
	AUTO(freep) uint64_t *segments = calloc(count, sizeof(*segments));
	if (!segments || (!index->cache && !(index->cache = flow_cache_new())))
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		segments[i] = index->runs.items[runs[i]].segment;
	qsort(segments, count, sizeof(*segments), compare_segments);

	struct flow_options options = unselected_options(decoder);
	options.cache = index->cache;
	options.segments = segments;
	for (size_t i = 0; i < count; i++)
		if (!i || segments[i] != segments[i - 1])
			segments[options.segment_count++] = segments[i];
	if (options.segment_count < MAX_SERIAL_SEGMENTS)
		options.jobs = 1;
	return decoder_extra_pass(decoder, &options, sink);
}

/* Passes on the runs from some point of the order on. Those are the last few of each of their segments. */
struct tail_filter {
	const struct flow_sink *sink;
	uint32_t *runs_to_skip; /* by segment */
	bool is_skipping;
};

static int filter_run(void *context, const struct flow_run *run)
{
	struct tail_filter *filter = context;
	filter->is_skipping = filter->runs_to_skip[run->segment];
	filter->runs_to_skip[run->segment] -= filter->is_skipping;
	return filter->is_skipping || !filter->sink->run ? 0 : filter->sink->run(filter->sink->context, run);
}

static int filter_event(void *context, const struct flow_event *event)
{
	const struct tail_filter *filter = context;
	return filter->is_skipping || !filter->sink->event ? 0 : filter->sink->event(filter->sink->context, event);
}

static int filter_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	const struct tail_filter *filter = context;
	return filter->is_skipping ? 0 : filter->sink->blocks(filter->sink->context, blocks, count);
}

int decode_last_instructions(struct decoder *decoder, const struct flow_sink *sink, uint64_t count)
{
	struct run_index *index = &decoder->index;
	int r = decoder_decode(decoder, NULL,
			       &(struct flow_sink){ .detail = FLOW_CALLS, .is_skippable = is_any_transfer });
	AUTO(freep) size_t *runs = calloc(index->runs.count + 1, sizeof(*runs));
	if (r < 0 || !runs)
		return r ?: -ENOMEM;

	size_t taken = 0;
	for (uint64_t instructions = 0; taken < index->runs.count && instructions < count + LEAD_INSTRUCTIONS;
	     taken++) {
		runs[taken] = index->runs.count - 1 - taken;
		const struct indexed_run *run = &index->runs.items[runs[taken]];
		index->segment_runs.items[run->segment] = run->ordinal;
		instructions += run->instructions;
	}
	struct tail_filter filter = { .sink = sink, .runs_to_skip = index->segment_runs.items };
	return decode_segments_of(decoder, runs, taken,
				  &(struct flow_sink){ .detail = FLOW_BLOCKS,
						       .wants_functions = sink->wants_functions,
						       .wants_time = sink->wants_time,
						       .context = &filter,
						       .run = filter_run,
						       .event = filter_event,
						       .blocks = filter_blocks });
}

struct wanted_run {
	uint64_t segment;
	uint32_t ordinal;
	size_t slot; /* in excerpt.runs */
};

struct excerpt_pass {
	struct excerpt *excerpt;
	struct run_index *index;
	VEC(struct wanted_run) wanted; /* by segment and ordinal */
	struct excerpt_run *current;   /* NULL in a run that is not wanted */
};

static int compare_wanted(const void *first, const void *second)
{
	const struct wanted_run *a = first, *b = second;
	return COMPARE(a->segment, b->segment) ?: COMPARE(a->ordinal, b->ordinal);
}

static int on_run(void *context, const struct flow_run *run)
{
	struct excerpt_pass *pass = context;
	struct wanted_run key = { run->segment, pass->index->segment_runs.items[run->segment]++, 0 };
	const struct wanted_run *wanted =
		bsearch(&key, pass->wanted.items, pass->wanted.count, sizeof(key), compare_wanted);
	pass->current = wanted ? &pass->excerpt->runs.items[wanted->slot] : NULL;
	if (wanted)
		*pass->current = (struct excerpt_run){ pass->excerpt->items.count, pass->excerpt->items.count };
	return 0;
}

static int on_event(void *context, const struct flow_event *event)
{
	struct excerpt_pass *pass = context;
	struct excerpt *excerpt = pass->excerpt;
	if (!pass->current)
		return 0;

	struct excerpt_event kept = { .event = *event };
	if (event->type == FLOW_EVENT_GAP)
		kept.gap = *event->gap;
	if (event->type == FLOW_EVENT_GAP || event->type == FLOW_EVENT_CPU_RECORD)
		kept.event.gap = NULL;
	if (!VEC_PUSH(&excerpt->items, (struct excerpt_item){ .event = (uint32_t)excerpt->events.count }) ||
	    !VEC_PUSH(&excerpt->events, kept))
		return -ENOMEM;
	pass->current->end_item++;
	return 0;
}

static struct flow_block *keep_block(struct run_index *index, const struct flow_block *block)
{
	struct block_key key = { block->ip, block->end, block->mapping, block->branch << 8U | block->address_bits };
	struct kept_block *kept;
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): uthash reads the key as bytes */
	HASH_FIND(hh, index->blocks, &key, sizeof(key), kept);
	if (kept)
		return kept->block;

	kept = calloc(1, sizeof(*kept) + sizeof(*block) + block->instructions);
	if (!kept)
		return NULL;
	kept->key = key;
	kept->block = memcpy(kept + 1, block, offsetof(struct flow_block, sizes) + block->instructions);
	HASH_ADD(hh, index->blocks, key, sizeof(key), kept);
	if (kept->hh.tbl)
		return kept->block;
	free(kept);
	return NULL;
}

static int on_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct excerpt_pass *pass = context;
	if (!pass->current)
		return 0;
	if (!VEC_RESERVE(&pass->excerpt->items, count))
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		if (!blocks[i]->note && !(blocks[i]->note = keep_block(pass->index, blocks[i])))
			return -ENOMEM;
		pass->excerpt->items.items[pass->excerpt->items.count++] = (struct excerpt_item){ blocks[i]->note, 0 };
	}
	pass->current->end_item += count;
	return 0;
}

int excerpt_read(struct excerpt *excerpt, struct decoder *decoder, const size_t *runs, size_t count)
{
	struct excerpt_pass pass = { .excerpt = excerpt, .index = &decoder->index };
	excerpt->runs.count = excerpt->items.count = excerpt->events.count = 0;
	if (!count)
		return 0;
	if (!TABLE_AT(&excerpt->runs, count - 1) || !VEC_RESERVE(&pass.wanted, count))
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		const struct indexed_run *run = &pass.index->runs.items[runs[i]];
		pass.wanted.items[pass.wanted.count++] = (struct wanted_run){ run->segment, run->ordinal, i };
		pass.index->segment_runs.items[run->segment] = 0;
	}
	VEC_SORT(&pass.wanted, compare_wanted);

	struct flow_sink sink = {
		.detail = FLOW_BLOCKS,
		.wants_functions = true,
		.context = &pass,
		.run = on_run,
		.event = on_event,
		.blocks = on_blocks,
	};
	int r = decode_segments_of(decoder, runs, count, &sink);
	VEC_FREE(&pass.wanted);
	return r;
}

void excerpt_free(struct excerpt *excerpt)
{
	VEC_FREE(&excerpt->runs);
	VEC_FREE(&excerpt->items);
	VEC_FREE(&excerpt->events);
}

struct flow_event excerpt_event(const struct excerpt *excerpt, const struct excerpt_item *item)
{
	const struct excerpt_event *kept = &excerpt->events.items[item->event];
	struct flow_event event = kept->event;
	if (event.type == FLOW_EVENT_GAP)
		event.gap = &kept->gap;
	return event;
}
