/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/core/builder.h"

#include "base/macro.h"

#define KEEP(builder, vec, ...) ((builder)->out->out_of_memory |= !VEC_PUSH(vec, __VA_ARGS__))

static bool is_selected(const struct result_builder *builder)
{
	const struct flow_options *options = &builder->plan->options;
	return (!options->tid || options->tid == builder->thread->tid) && builder->time >= options->from_time &&
	       builder->time <= options->to_time;
}

/* Looks up the thread and space at the current time. Returns the first time at which either may differ. */
static uint64_t find_context(struct result_builder *builder)
{
	const struct plan *plan = builder->plan;
	uint64_t thread_until, space_until;
	builder->thread = trace_thread_at(plan->trace, builder->out->segment.stream, builder->time, &thread_until);
	builder->thread = builder->out->segment.thread ?: builder->thread;
	builder->space = spaces_at(plan->spaces, builder->thread, builder->time, &space_until);
	if (builder->in_guest)
		builder->space = plan->guest_space;
	return MIN(thread_until, space_until);
}

static void find_kernel_change(struct result_builder *builder)
{
	uint64_t time = spaces_next_kernel_change(builder->plan->spaces, builder->time);
	builder->kernel_change = builder->follows_kernel && time <= builder->out->segment.end_time ? time : UINT64_MAX;
}

/* MTC and CYC packets are the bulk of a timed trace, and most segments can do without them. */
static bool needs_fine_time(const struct result_builder *builder, bool tracks_time)
{
	const struct plan *plan = builder->plan;
	const struct segment *segment = &builder->out->segment;
	bool interleaves = plan_is_ordered(plan) && trace_stream_count(plan->trace) > 1;
	bool ends_stretch = segment->end_time == UINT64_MAX;
	return plan->setup->has_time && (tracks_time || interleaves || ends_stretch || !builder->context_is_fixed);
}

void builder_begin(struct result_builder *builder, const struct plan *plan, struct block_store *store,
		   struct segment_result *out)
{
	result_clear(out);
	out->store = plan->detail == FLOW_TOTALS ? NULL : block_store_ref(store);

	const struct segment *segment = &out->segment;
	builder->pending_counts.count = 0;
	*builder = (struct result_builder){
		.plan = plan, .out = out, .time = segment->time, .pending_counts = builder->pending_counts
	};
	builder->next_chunk = segment->first_chunk;
	builder->next_chunk_offset = segment->first_chunk_offset;
	uint64_t until = find_context(builder);
	builder->context_is_fixed = until == UINT64_MAX || until > segment->end_time;
	builder->deselected = !is_selected(builder);
	builder->follows_kernel = plan->setup->traces_kernel && !builder->context_is_fixed;
	find_kernel_change(builder);
	builder->time_decides = builder->follows_kernel || segment->time < plan->options.from_time ||
				segment->end_time > plan->options.to_time;
	builder->tracks_time = plan->wants_time || builder->time_decides;
	builder->clock = segment_clock(segment, plan->setup, needs_fine_time(builder, builder->tracks_time));
	builder->untimed_time = builder->time;
	out->time_decides = builder->time_decides;
}

void builder_free(struct result_builder *builder)
{
	VEC_FREE(&builder->pending_counts);
}

static bool open_run(struct result_builder *builder)
{
	struct segment_result *out = builder->out;
	if (builder->in_run)
		return true;

	struct result_run run = {
		.run = { .thread = builder->thread,
			 .space = builder->space,
			 .stream = out->segment.stream,
			 .segment = out->segment.index,
			 .time = builder->time },
		.first_position = result_position(out),
		.first_event = out->events.count,
		.untimed_start = builder->untimed_time,
	};
	KEEP(builder, &out->runs, run);
	builder->in_run = !out->out_of_memory;
	return builder->in_run;
}

static void report_stop(struct result_builder *builder)
{
	if (!builder->unreported)
		return;
	struct flow_transfer transfer = { .from = builder->last_block, .instructions = builder->unreported };
	KEEP(builder, &builder->out->transfers, transfer);
	builder->unreported = 0;
}

static void close_run(struct result_builder *builder)
{
	report_stop(builder);
	builder->in_run = false;
}

static void add_event(struct result_builder *builder, enum flow_event_type type, uint64_t ip, uint64_t value)
{
	struct segment_result *out = builder->out;
	uint64_t time = builder->plan->wants_time ? builder->time : VEC_LAST(&out->runs)->run.time;
	struct result_event placed = { result_position(out), { .type = type, .time = time, .ip = ip, .value = value } };

	/* Of two time events with nothing between them, only the later is kept. */
	if (out->events.count > VEC_LAST(&out->runs)->first_event && type == FLOW_EVENT_TIME &&
	    VEC_LAST(&out->events)->event.type == FLOW_EVENT_TIME &&
	    VEC_LAST(&out->events)->position == placed.position)
		out->events.count--;
	KEEP(builder, &out->events, placed);
}

/* Returns whether the time moved. */
static bool read_clock(struct result_builder *builder)
{
	/* The selection may end with this reading, and then the one before is its last. */
	if (!builder->deselected)
		builder->out->last_time = builder->time;
	if (builder->last_tsc == builder->clock.tsc)
		return false;
	builder->last_tsc = builder->clock.tsc;

	uint64_t time = builder_clock_time(builder);
	if (time <= builder->time)
		return false;
	builder->time = time;
	return true;
}

void builder_tick(struct result_builder *builder)
{
	if (!builder->tracks_time || !read_clock(builder))
		return;
	if (builder->deselected == is_selected(builder)) {
		close_run(builder);
		builder->deselected = !builder->deselected;
	} else if (builder->plan->wants_time && builder->in_run) {
		add_event(builder, FLOW_EVENT_TIME, 0, 0);
	}
}

void builder_tick_to(struct result_builder *builder, uint64_t time)
{
	if (time <= builder->time)
		return;
	builder->time = time;
	if (builder->in_run)
		add_event(builder, FLOW_EVENT_TIME, 0, 0);
}

bool builder_ignores_exits(const struct result_builder *builder)
{
	const struct segment *segment = &builder->out->segment;
	return !plan_is_ordered(builder->plan) && builder->context_is_fixed && !builder->tracks_time &&
	       !builder->clock.fine && !segment->cpu_records && builder->next_chunk >= segment->end_chunk &&
	       !builder_guest_changes(builder) && builder_clock_time(builder) <= builder->time;
}

static void update_context(struct result_builder *builder, bool guest_changed)
{
	const struct trace_thread *thread = builder->thread;
	const struct space *space = builder->space;
	if (!builder->context_is_fixed || guest_changed)
		find_context(builder);

	bool deselected = !is_selected(builder);
	if (plan_is_ordered(builder->plan) || thread != builder->thread || space != builder->space ||
	    deselected != builder->deselected)
		close_run(builder);
	builder->deselected = deselected;
}

void builder_locate(struct result_builder *builder)
{
	bool guest_changes = builder_guest_changes(builder);
	builder->in_guest ^= guest_changes;
	read_clock(builder);
	uint64_t untimed = needs_fine_time(builder, false) ? builder->time : clock_coarse_now(&builder->clock);
	builder->untimed_time = MAX(builder->untimed_time, MIN(untimed, builder->time));
	update_context(builder, guest_changes);
	if (guest_changes)
		builder_event(builder, FLOW_EVENT_GUEST, 0, builder->in_guest);
}

void builder_switch(struct result_builder *builder)
{
	const struct segment *segment = &builder->out->segment;
	uint64_t time = trace_switch_time(segment->stream, builder->time, builder->thread, builder->running_since);
	builder->running_since = builder->time = MIN(time, segment->end_time);
	update_context(builder, false);
}

void builder_follow_kernel_change(struct result_builder *builder)
{
	uint64_t until;
	find_kernel_change(builder);
	if (builder->in_guest)
		return;
	close_run(builder);
	builder->space = spaces_at(builder->plan->spaces, builder->thread, builder->time, &until);
}

void builder_event(struct result_builder *builder, enum flow_event_type type, uint64_t ip, uint64_t value)
{
	bool wanted = plan_is_ordered(builder->plan) || type == FLOW_EVENT_OLDEST || type == FLOW_EVENT_PTWRITE ||
		      type == FLOW_EVENT_CPU_RECORD;
	if (!wanted || builder->deselected || !open_run(builder))
		return;
	report_stop(builder);
	add_event(builder, type, ip, value);
}

/*
 * Reports the CPU records that are due by `offset`. While tracing is off, only a record's own time says which thread it
 * belongs to.
 */
static void report_cpu_records(struct result_builder *builder, size_t offset, bool in_flow)
{
	const struct segment *segment = &builder->out->segment;
	for (; segment->cpu_records && builder->next_cpu_record < segment->cpu_records->list.count;
	     builder->next_cpu_record++) {
		const struct cpu_record *cpu_record = &segment->cpu_records->list.items[builder->next_cpu_record];
		if (cpu_record->due > offset)
			return;
		if (!in_flow || builder->tracks_time)
			builder->time = MAX(builder->time, MIN(cpu_record->time, segment->end_time));
		if (!in_flow)
			update_context(builder, false);
		builder_event(builder, FLOW_EVENT_CPU_RECORD, cpu_record->ip, builder->next_cpu_record);
	}
}

void builder_reached(struct result_builder *builder, size_t offset)
{
	report_cpu_records(builder, offset, true);
}

void builder_interrupted(struct result_builder *builder, size_t offset, uint64_t ip, uint64_t target)
{
	const struct cpu_records *cpu_records = builder->out->segment.cpu_records;
	report_cpu_records(builder, offset - 1, true);
	if (!builder->next_cpu_record || cpu_records->list.items[builder->next_cpu_record - 1].interrupt_end != offset)
		builder_event(builder, FLOW_EVENT_INTERRUPTED, ip, target);
	if (target)
		report_cpu_records(builder, offset, true);
}

void builder_header(struct result_builder *builder, const struct psb_header *header)
{
	builder->next_in_guest = header->in_guest;
	if (builder_guest_changes(builder)) {
		builder->in_guest = true;
		find_context(builder);
	}
	if (builder->out->segment.oldest)
		builder_event(builder, FLOW_EVENT_OLDEST, 0, 0);
	if (!header->tracing)
		return;
	builder_event(builder, FLOW_EVENT_ENABLED, header->ip, 0);
	builder->out->starts_flowing = builder->out->events.count && !builder->out->segment.oldest;
}

static bool gap_is_selected(const struct result_builder *builder, const struct flow_gap *gap)
{
	const struct flow_options *options = &builder->plan->options;
	const struct segment *segment = &builder->out->segment;
	bool concerns_one_thread = gap->cause == FLOW_GAP_MISSING_CODE || gap->cause == FLOW_GAP_UNKNOWN_INSTRUCTION;
	if (concerns_one_thread)
		return !builder->deselected;
	return builder->time <= options->to_time && segment->end_time >= options->from_time;
}

void builder_gap(struct result_builder *builder, uint64_t ip, const struct flow_gap *gap)
{
	struct segment_result *out = builder->out;
	if (!gap_is_selected(builder, gap))
		return;

	/* A gap has a run to itself and what follows, so that a live stream's finished runs never change. */
	close_run(builder);
	KEEP(builder, &out->gaps, *gap);
	if (open_run(builder))
		add_event(builder, FLOW_EVENT_GAP, ip, out->gaps.count - 1);
	builder->in_run &= !builder->deselected;
}

static void report_pauses_before(struct result_builder *builder, size_t offset)
{
	const struct segment *segment = &builder->out->segment;
	for (; builder->next_chunk < segment->end_chunk && builder->next_chunk_offset < offset; builder->next_chunk++) {
		const struct trace_chunk *chunk = &segment->stream->chunks.items[builder->next_chunk];
		struct flow_gap gap = { .cause = FLOW_GAP_TRACING_OFF,
					.offset = segment->offset + builder->next_chunk_offset,
					.ns = chunk->lost_ns };
		if (chunk->before == TRACE_BREAK_TRACING_OFF)
			builder_gap(builder, 0, &gap);
		builder->next_chunk_offset += chunk->size;
	}
}

void builder_enabled(struct result_builder *builder, size_t offset, uint64_t ip)
{
	report_cpu_records(builder, offset - 1, false);
	report_pauses_before(builder, offset);
	builder_locate(builder);
	builder->running_since = builder->time;
	builder_event(builder, FLOW_EVENT_ENABLED, ip, 0);
}

bool builder_account(struct result_builder *builder, uint64_t instructions)
{
	if (builder->deselected || !open_run(builder))
		return false;
	VEC_LAST(&builder->out->runs)->run.instructions += instructions;
	return true;
}

bool transfer_describe(struct flow_transfer *ret, struct flow_block *block, enum branch_outcome outcome, uint64_t to,
		       const struct space *space, const struct flow_block *next)
{
	const struct mapping *mapping = block->mapping;
	const struct function *function = block->function;
	if (next)
		mapping = next->mapping;
	else if (to < mapping->start || to >= mapping->end)
		mapping = to ? space_find(space, to) : NULL;
	if (!mapping || (block->branch == FLOW_RETURN && outcome == BRANCHED))
		function = NULL;
	else if (mapping != block->mapping || !function_holds(function, mapping, to))
		function = next ? next->function : mapping_function(mapping, to);

	*ret = (struct flow_transfer){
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

static void add_to_transfer(struct result_builder *builder, struct flow_block *block, enum branch_outcome outcome,
			    uint64_t to)
{
	builder->last_block = block;
	builder->unreported += block->instructions;
	struct flow_transfer transfer;
	if (transfer_describe(&transfer, block, outcome, to, builder->space, NULL)) {
		transfer.instructions = TAKE_AND_SET(builder->unreported, 0);
		KEEP(builder, &builder->out->transfers, transfer);
	}
}

void builder_block(struct result_builder *builder, struct flow_block *block, enum branch_outcome outcome, uint64_t to)
{
	if (!builder_account(builder, block->instructions))
		return;

	if (plan_wants_counts(builder->plan))
		KEEP(builder, &builder->pending_counts,
		     (struct pending_count){
			     block, outcome == BRANCHED,
			     outcome == BRANCHED && plan_counts_target(builder->plan, block->branch) ? to : 0 });
	if (builder->plan->detail == FLOW_CALLS)
		add_to_transfer(builder, block, outcome, to);
	else if (builder->plan->detail == FLOW_BLOCKS)
		KEEP(builder, &builder->out->blocks, block);
}

void builder_draft(struct result_builder *builder, const struct flow_block *draft, enum branch_outcome outcome,
		   uint64_t to)
{
	if (builder->plan->detail == FLOW_TOTALS || builder->deselected) {
		builder_account(builder, draft->instructions);
		return;
	}
	struct flow_block *block = block_store_intern(builder->out->store, draft);
	if (block)
		builder_block(builder, block, outcome, to);
	else
		builder->out->out_of_memory = true;
}

void builder_end(struct result_builder *builder, bool flowing)
{
	struct segment_result *out = builder->out;
	report_cpu_records(builder, SIZE_MAX, flowing);
	close_run(builder);
	report_pauses_before(builder, SIZE_MAX);
	read_clock(builder);
	if (out->segment.has_gap)
		builder_gap(builder, 0, &out->segment.gap);

	out->ends_flowing = flowing && !builder->deselected && (out->segment.has_end_ip || out->segment.provisional);
	out->last_time = builder->deselected ? out->last_time : builder->time;
	VEC_FOREACH(pending, &builder->pending_counts) {
		block_count(pending->block, 1, pending->taken);
		out->counts_checksum += block_checksum(pending->block, pending->taken) + pending->target;
		if (pending->target)
			block_count_target(pending->block, pending->target, 1);
	}
}
