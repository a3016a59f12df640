/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/timeline/axis.h"

#include "base/table.h"

enum {
	MAX_ANCHORS = 1024
};

static bool add_anchor(struct axis *axis, uint64_t time)
{
	if (axis->anchors.count == MAX_ANCHORS) {
		axis->anchors.count /= 2;
		for (size_t i = 0; i < axis->anchors.count; i++)
			axis->anchors.items[i] = axis->anchors.items[2 * i];
		axis->anchor_spacing = axis->instructions / axis->anchors.count;
	}
	const struct axis_anchor *last = axis->anchors.count ? VEC_LAST(&axis->anchors) : NULL;
	if (last && (time <= last->time || axis->instructions - last->position <= axis->anchor_spacing))
		return true;
	return VEC_PUSH(&axis->anchors, (struct axis_anchor){ axis->instructions, time });
}

static bool add_turn(struct axis_thread *thread, uint64_t position)
{
	const struct axis_turn *last = thread->turns.count ? VEC_LAST(&thread->turns) : NULL;
	bool goes_on = last && last->position + thread->instructions - last->instructions == position;
	return goes_on || VEC_PUSH(&thread->turns, (struct axis_turn){ thread->instructions, position });
}

/* What one thread executed from one reading of the clock to the next. A run may hold many, and waits between them. */
struct stretch {
	uint64_t time;
	uint64_t instructions;
	size_t sequence;
	uint32_t thread_index;
};

struct axis_pass {
	struct axis *axis;
	bool splits_runs;
	VEC(struct stretch) stretches;
};

static int begin_stretch(struct axis_pass *pass, uint32_t thread_index, uint64_t time, uint64_t instructions)
{
	pass->stretches.count -= pass->stretches.count && !VEC_LAST(&pass->stretches)->instructions;
	struct stretch stretch = { time, instructions, pass->stretches.count, thread_index };
	return VEC_PUSH(&pass->stretches, stretch) ? 0 : -ENOMEM;
}

static int on_run(void *context, const struct flow_run *run)
{
	struct axis_pass *pass = context;
	struct axis *axis = pass->axis;
	struct axis_thread *thread = TABLE_AT(&axis->threads, run->thread->index);
	if (!thread)
		return -ENOMEM;
	axis->first_time = axis->first_time ?: run->time;
	if (!axis->is_time)
		return begin_stretch(pass, run->thread->index, run->time, pass->splits_runs ? 0 : run->instructions);
	axis->instructions += run->instructions;
	thread->instructions += run->instructions;
	return 0;
}

static int on_event(void *context, const struct flow_event *event)
{
	struct axis_pass *pass = context;
	const struct stretch *last = pass->splits_runs ? VEC_LAST(&pass->stretches) : NULL;
	return last && event->time > last->time ? begin_stretch(pass, last->thread_index, event->time, 0) : 0;
}

static int on_transfers(void *context, const struct flow_transfer *transfers, size_t count)
{
	struct stretch *last = VEC_LAST(&((struct axis_pass *)context)->stretches);
	for (size_t i = 0; i < count; i++)
		last->instructions += transfers[i].instructions;
	return 0;
}

static int earliest_first(const void *first, const void *second)
{
	const struct stretch *a = first, *b = second;
	return COMPARE(a->time, b->time) ?: COMPARE(a->sequence, b->sequence);
}

static int lay_out(struct axis_pass *pass)
{
	struct axis *axis = pass->axis;
	VEC_SORT(&pass->stretches, earliest_first);
	VEC_FOREACH(stretch, &pass->stretches) {
		struct axis_thread *thread = &axis->threads.items[stretch->thread_index];
		if (!add_turn(thread, axis->instructions) || !add_anchor(axis, stretch->time))
			return -ENOMEM;
		axis->instructions += stretch->instructions;
		thread->instructions += stretch->instructions;
	}
	return 0;
}

static int measure_selection(struct axis *axis, struct decoder *decoder)
{
	struct axis_pass pass = { .axis = axis,
				  .splits_runs = !axis->is_time && trace_pt_setup(decoder->trace)->has_time };
	struct flow_sink sink = { .detail = pass.splits_runs ? FLOW_CALLS : FLOW_TOTALS,
				  .wants_time = pass.splits_runs,
				  .context = &pass,
				  .run = on_run,
				  .event = on_event,
				  .transfers = pass.splits_runs ? on_transfers : NULL };
	/* Only the sums between events matter, so any test would do. With this one, the plan's engines serve again. */
	struct flow_options options = decoder->options->flow;
	if (pass.splits_runs) {
		sink.is_skippable = stacks_transfer_is_skippable;
		options.cache = decoder->index.cache;
	}
	int r = decoder_extra_pass(decoder, &options, &sink) ?: lay_out(&pass);
	VEC_FREE(&pass.stretches);
	return r;
}

static int stop_at_first_time(void *context, const struct flow_run *run)
{
	((struct axis *)context)->first_time = run->time;
	return run->time ? FLOW_STOP : 0;
}

/* The index has the totals. Its first time is not always that of --format stats, whose runs have no events. */
static int measure_from_index(struct axis *axis, struct decoder *decoder)
{
	VEC_FOREACH(run, &decoder->index.runs) {
		struct axis_thread *thread = TABLE_AT(&axis->threads, run->thread->index);
		if (!thread)
			return -ENOMEM;
		axis->instructions += run->instructions;
		thread->instructions += run->instructions;
	}
	struct flow_sink sink = {
		.detail = FLOW_TOTALS, .stops_soon = true, .context = axis, .run = stop_at_first_time
	};
	return decoder_extra_pass(decoder, NULL, &sink);
}

static int count_any_run(void *context, const struct flow_run *run)
{
	struct axis_thread *thread = TABLE_AT(&((struct axis *)context)->threads, run->thread->index);
	if (!thread)
		return -ENOMEM;
	thread->skipped += run->instructions;
	return 0;
}

int axis_measure(struct axis *ret, struct decoder *decoder)
{
	*ret = (struct axis){ .is_time = decoder_has_fine_time(decoder) };
	int r = ret->is_time && decoder_index_is_of_selection(decoder) ? measure_from_index(ret, decoder)
								       : measure_selection(ret, decoder);

	/* Call stacks count from the start of the trace, whatever is selected. Those of samples do not. */
	struct flow_options from_start = decoder->options->flow;
	if (r >= 0 && TAKE_AND_SET(from_start.from_time, 0) && !decoder_is_sampled(decoder)) {
		struct flow_sink sink = { .detail = FLOW_TOTALS, .context = ret, .run = count_any_run };
		r = decoder_extra_pass(decoder, &from_start, &sink);
		VEC_FOREACH(thread, &ret->threads)
			thread->skipped -= MIN(thread->instructions, thread->skipped);
	}
	return r >= 0 && !TABLE_AT(&ret->threads, trace_thread_count(decoder->trace)) ? -ENOMEM : r;
}

void axis_free(struct axis *axis)
{
	VEC_FOREACH(thread, &axis->threads)
		VEC_FREE(&thread->turns);
	VEC_FREE(&axis->threads);
	VEC_FREE(&axis->anchors);
}

uint64_t axis_position(const struct axis *axis, uint32_t thread_index, uint64_t time, uint64_t instructions,
		       bool is_end)
{
	if (axis->is_time)
		return time - MIN(axis->first_time, time);

	const struct axis_thread *thread = &axis->threads.items[thread_index];
	if (!thread->turns.count)
		return 0;
	instructions = axis_selected(thread, instructions);
	size_t low = 0, high = thread->turns.count;
	while (high - low > 1) {
		size_t middle = (low + high) / 2;
		if (thread->turns.items[middle].instructions + is_end <= instructions)
			low = middle;
		else
			high = middle;
	}
	return thread->turns.items[low].position + instructions - thread->turns.items[low].instructions;
}
