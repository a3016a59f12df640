/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/narrator.h"

#include "base/macro.h"

#define KEEP(narrator, vec, ...) ((narrator)->out->out_of_memory |= !VEC_PUSH(vec, __VA_ARGS__))

static bool is_selected(const struct narrator *narrator)
{
	const struct flow_options *options = &narrator->plan->options;
	return (!options->tid || options->tid == narrator->thread->tid) && narrator->time >= options->from_time &&
	       narrator->time <= options->to_time;
}

/* Returns the first time at which the answer may differ. */
static uint64_t find_context(struct narrator *narrator)
{
	const struct plan *plan = narrator->plan;
	uint64_t thread_until, space_until;
	narrator->thread = trace_thread_at(plan->trace, narrator->out->segment.stream, narrator->time, &thread_until);
	narrator->space = spaces_at(plan->spaces, narrator->thread, narrator->time, &space_until);
	if (narrator->in_guest)
		narrator->space = plan->guest_space;
	return MIN(thread_until, space_until);
}

/* MTC and CYC packets are the bulk of a timed trace, and most segments can do without them. */
static bool needs_fine_time(const struct narrator *narrator)
{
	const struct plan *plan = narrator->plan;
	const struct segment *segment = &narrator->out->segment;
	bool takes_turns = plan_is_ordered(plan) && trace_stream_count(plan->trace) > 1;
	bool ends_stretch = segment->end_time == UINT64_MAX;
	return plan->setup->has_time &&
	       (narrator->tells_time || takes_turns || ends_stretch || !narrator->context_is_fixed);
}

void narrator_begin(struct narrator *narrator, const struct plan *plan, struct block_store *store,
		    struct transcript *out)
{
	transcript_clear(out);
	out->store = block_store_ref(store);

	const struct segment *segment = &out->segment;
	narrator->tallies.count = 0;
	*narrator = (struct narrator){ .plan = plan, .out = out, .time = segment->time, .tallies = narrator->tallies };
	narrator->joint = segment->first_joint;
	narrator->joint_offset = segment->first_joint_offset;
	uint64_t until = find_context(narrator);
	narrator->context_is_fixed = until == UINT64_MAX || until > segment->end_time;
	narrator->muted = !is_selected(narrator);
	narrator->tells_time = plan->wants_time || segment->time < plan->options.from_time ||
			       segment->end_time > plan->options.to_time;
	narrator->clock = (struct clock){ .setup = plan->setup,
					  .reference_tsc = segment->reference_tsc,
					  .fine = needs_fine_time(narrator) };
}

void narrator_free(struct narrator *narrator)
{
	VEC_FREE(&narrator->tallies);
}

static bool open_run(struct narrator *narrator)
{
	struct transcript *out = narrator->out;
	if (narrator->in_run)
		return true;

	struct transcript_run run = {
		.run = { .thread = narrator->thread,
			 .space = narrator->space,
			 .stream = out->segment.stream,
			 .segment = out->segment.index,
			 .time = narrator->time },
		.first_position = transcript_position(out),
		.first_mark = out->marks.count,
	};
	KEEP(narrator, &out->runs, run);
	narrator->in_run = !out->out_of_memory;
	return narrator->in_run;
}

static void report_stop(struct narrator *narrator)
{
	if (!narrator->unreported)
		return;
	struct flow_hop hop = { .from = narrator->last_block, .instructions = narrator->unreported };
	KEEP(narrator, &narrator->out->hops, hop);
	narrator->unreported = 0;
}

static void close_run(struct narrator *narrator)
{
	report_stop(narrator);
	narrator->in_run = false;
}

static void add_mark(struct narrator *narrator, enum flow_event_type type, uint64_t ip, uint64_t value)
{
	struct transcript *out = narrator->out;
	uint64_t time = narrator->plan->wants_time ? narrator->time : VEC_LAST(&out->runs)->run.time;
	struct mark mark = { transcript_position(out), { .type = type, .time = time, .ip = ip, .value = value } };

	/* A time that nothing happened at is of no use. */
	if (out->marks.count > VEC_LAST(&out->runs)->first_mark && type == FLOW_EVENT_TIME &&
	    VEC_LAST(&out->marks)->event.type == FLOW_EVENT_TIME && VEC_LAST(&out->marks)->position == mark.position)
		out->marks.count--;
	KEEP(narrator, &out->marks, mark);
}

/* Returns whether the time moved. */
static bool read_clock(struct narrator *narrator)
{
	if (narrator->told_tsc == narrator->clock.tsc)
		return false;
	narrator->told_tsc = narrator->clock.tsc;

	/* An estimate past the next PSB would put this stream's runs out of order. */
	uint64_t time = MIN(clock_now(&narrator->clock), narrator->out->segment.end_time);
	if (time <= narrator->time)
		return false;
	narrator->time = time;
	return true;
}

void narrator_tick(struct narrator *narrator)
{
	if (!narrator->tells_time || !read_clock(narrator))
		return;
	if (narrator->muted == is_selected(narrator)) {
		close_run(narrator);
		narrator->muted = !narrator->muted;
	} else if (narrator->plan->wants_time && narrator->in_run) {
		add_mark(narrator, FLOW_EVENT_TIME, 0, 0);
	}
}

static void look_around(struct narrator *narrator, bool changed_side)
{
	const struct trace_thread *thread = narrator->thread;
	const struct space *space = narrator->space;
	if (!narrator->context_is_fixed || changed_side)
		find_context(narrator);

	bool muted = !is_selected(narrator);
	if (plan_is_ordered(narrator->plan) || thread != narrator->thread || space != narrator->space ||
	    muted != narrator->muted)
		close_run(narrator);
	narrator->muted = muted;
}

void narrator_locate(struct narrator *narrator)
{
	bool changes_side = narrator_is_changing_side(narrator);
	narrator->in_guest ^= changes_side;
	read_clock(narrator);
	look_around(narrator, changes_side);
	if (changes_side)
		narrator_event(narrator, FLOW_EVENT_GUEST, 0, narrator->in_guest);
}

void narrator_event(struct narrator *narrator, enum flow_event_type type, uint64_t ip, uint64_t value)
{
	bool wanted = plan_is_ordered(narrator->plan) || type == FLOW_EVENT_OLDEST || type == FLOW_EVENT_PTWRITE ||
		      type == FLOW_EVENT_ASIDE;
	if (!wanted || narrator->muted || !open_run(narrator))
		return;
	report_stop(narrator);
	add_mark(narrator, type, ip, value);
}

/* Tells the asides that are due by `offset`. Outside the flow, only its own time says which thread one belongs to. */
static void tell_asides(struct narrator *narrator, size_t offset, bool in_flow)
{
	const struct segment *segment = &narrator->out->segment;
	for (; segment->asides && narrator->told_asides < segment->asides->list.count; narrator->told_asides++) {
		const struct aside *aside = &segment->asides->list.items[narrator->told_asides];
		if (aside->due > offset)
			return;
		if (!in_flow || narrator->tells_time)
			narrator->time = MAX(narrator->time, MIN(aside->time, segment->end_time));
		if (!in_flow)
			look_around(narrator, false);
		narrator_event(narrator, FLOW_EVENT_ASIDE, aside->ip, narrator->told_asides);
	}
}

void narrator_reached(struct narrator *narrator, size_t offset)
{
	tell_asides(narrator, offset, true);
}

void narrator_interrupted(struct narrator *narrator, size_t offset, uint64_t ip, uint64_t target)
{
	const struct asides *asides = narrator->out->segment.asides;
	tell_asides(narrator, offset - 1, true);
	if (!narrator->told_asides || asides->list.items[narrator->told_asides - 1].marker_end != offset)
		narrator_event(narrator, FLOW_EVENT_INTERRUPTED, ip, target);
	if (target)
		tell_asides(narrator, offset, true);
}

void narrator_header(struct narrator *narrator, const struct psb_header *header)
{
	narrator->next_in_guest = header->in_guest;
	if (narrator_is_changing_side(narrator)) {
		narrator->in_guest = true;
		find_context(narrator);
	}
	if (narrator->out->segment.oldest)
		narrator_event(narrator, FLOW_EVENT_OLDEST, 0, 0);
	if (!header->tracing)
		return;
	narrator_event(narrator, FLOW_EVENT_ENABLED, header->ip, 0);
	narrator->out->starts_flowing = narrator->out->marks.count && !narrator->out->segment.oldest;
}

static bool gap_is_selected(const struct narrator *narrator, const struct flow_gap *gap)
{
	const struct flow_options *options = &narrator->plan->options;
	const struct segment *segment = &narrator->out->segment;
	bool concerns_one_thread = gap->cause == FLOW_GAP_MISSING_CODE || gap->cause == FLOW_GAP_UNKNOWN_INSTRUCTION;
	if (concerns_one_thread)
		return !narrator->muted;
	return narrator->time <= options->to_time && segment->end_time >= options->from_time;
}

void narrator_gap(struct narrator *narrator, uint64_t ip, const struct flow_gap *gap)
{
	struct transcript *out = narrator->out;
	if (!gap_is_selected(narrator, gap))
		return;

	/* A gap has a run to itself and what follows, so that a live stream's finished runs never change. */
	close_run(narrator);
	KEEP(narrator, &out->gaps, *gap);
	if (open_run(narrator))
		add_mark(narrator, FLOW_EVENT_GAP, ip, out->gaps.count - 1);
	narrator->in_run &= !narrator->muted;
}

static void report_pauses_before(struct narrator *narrator, size_t offset)
{
	const struct segment *segment = &narrator->out->segment;
	for (; narrator->joint < segment->end_joint && narrator->joint_offset < offset; narrator->joint++) {
		const struct trace_chunk *chunk = &segment->stream->chunks.items[narrator->joint];
		struct flow_gap gap = { .cause = FLOW_GAP_TRACING_OFF,
					.offset = segment->offset + narrator->joint_offset,
					.ns = chunk->lost_ns };
		if (chunk->before == TRACE_BREAK_TRACING_OFF)
			narrator_gap(narrator, 0, &gap);
		narrator->joint_offset += chunk->size;
	}
}

void narrator_enabled(struct narrator *narrator, size_t offset, uint64_t ip)
{
	tell_asides(narrator, offset - 1, false);
	report_pauses_before(narrator, offset);
	narrator_locate(narrator);
	narrator_event(narrator, FLOW_EVENT_ENABLED, ip, 0);
}

bool narrator_account(struct narrator *narrator, uint64_t instructions)
{
	if (narrator->muted || !open_run(narrator))
		return false;
	VEC_LAST(&narrator->out->runs)->run.instructions += instructions;
	return true;
}

bool hop_describe(struct flow_hop *ret, struct flow_block *block, enum outcome outcome, uint64_t to,
		  const struct space *space)
{
	const struct mapping *mapping = block->mapping;
	const struct function *function = block->function;
	if (to < mapping->start || to >= mapping->end)
		mapping = to ? space_find(space, to) : NULL;
	if (!mapping || (block->branch == FLOW_RETURN && outcome == BRANCHED))
		function = NULL;
	else if (mapping != block->mapping || to - mapping->bias - function->start >= function->end - function->start)
		function = mapping_function(mapping, to);

	*ret = (struct flow_hop){
		.from = block,
		.to = to,
		.to_function = function,
		.branched = outcome == BRANCHED,
		.to_entry = function && to - mapping->bias == function->start,
	};
	bool is_jump =
		block->branch == FLOW_CONDITIONAL || block->branch == FLOW_JUMP || block->branch == FLOW_INDIRECT_JUMP;
	return (ret->branched && !is_jump) || function != block->function;
}

static void add_to_hop(struct narrator *narrator, struct flow_block *block, enum outcome outcome, uint64_t to)
{
	narrator->last_block = block;
	narrator->unreported += block->instructions;
	struct flow_hop hop;
	if (hop_describe(&hop, block, outcome, to, narrator->space)) {
		hop.instructions = TAKE_AND_SET(narrator->unreported, 0);
		KEEP(narrator, &narrator->out->hops, hop);
	}
}

void narrator_block(struct narrator *narrator, struct flow_block *block, enum outcome outcome, uint64_t to)
{
	if (!narrator_account(narrator, block->instructions))
		return;

	switch (narrator->plan->detail) {
	case FLOW_TOTALS:
		break;
	case FLOW_COUNTS:
		KEEP(narrator, &narrator->tallies, (struct tally){ block, outcome == BRANCHED });
		break;
	case FLOW_CALLS:
		add_to_hop(narrator, block, outcome, to);
		break;
	case FLOW_BLOCKS:
		KEEP(narrator, &narrator->out->blocks, block);
		break;
	}
}

void narrator_draft(struct narrator *narrator, const struct flow_block *draft, enum outcome outcome, uint64_t to)
{
	if (narrator->plan->detail == FLOW_TOTALS || narrator->muted) {
		narrator_account(narrator, draft->instructions);
		return;
	}
	struct flow_block *block = block_store_intern(narrator->out->store, draft);
	if (block)
		narrator_block(narrator, block, outcome, to);
	else
		narrator->out->out_of_memory = true;
}

void narrator_end(struct narrator *narrator, bool flowing)
{
	struct transcript *out = narrator->out;
	tell_asides(narrator, SIZE_MAX, flowing);
	close_run(narrator);
	report_pauses_before(narrator, SIZE_MAX);
	read_clock(narrator);
	if (out->segment.has_gap)
		narrator_gap(narrator, 0, &out->segment.gap);

	out->ends_flowing = flowing && !narrator->muted && (out->segment.has_end_ip || out->segment.provisional);
	out->last_time = narrator->muted ? 0 : narrator->time;
	VEC_FOREACH(tally, &narrator->tallies) {
		block_count(tally->block, 1, tally->taken);
		out->counts_checksum += block_checksum(tally->block, tally->taken);
	}
}
