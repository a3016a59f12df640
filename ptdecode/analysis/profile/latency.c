/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/profile/latency.h"

#include "ptdecode/analysis/profile/profile.h"
#include "ptdecode/decoder/selection.h"

struct latency_pass {
	struct latency *latency;
	struct tail_callers waiting;
	uint64_t tail_call_ends[FLOW_MAX_CALL_DEPTH + 1]; /* by depth; 0 unless the next call was a tail call */
};

/* Of calls that are equally slow the earliest is the worst, in whichever order they come. */
static inline bool add_durations(struct latency_row *row, const struct call_stack *stack, uint64_t start, uint64_t ns,
				 uint64_t count)
{
	if (UNLIKELY(ns >= row->max_ns) && (!row->timed_calls || ns > row->max_ns || start < row->worst_time)) {
		row->max_ns = ns;
		row->worst_time = start;
		row->worst_tid = stack->thread->tid;
	}
	row->min_ns = row->timed_calls ? MIN(row->min_ns, ns) : ns;
	row->timed_calls += count;
	row->total_ns += ns * count;
	return histogram_add(&row->durations, ns, count);
}

static int time_call(struct latency *latency, const struct call_stack *stack, const struct frame *call)
{
	if (!call_is_whole(stack, call))
		return 0;
	struct latency_row *row = &latency->rows.items[call->function->index];
	return add_durations(row, stack, call->start_time, stack->time - call->start_time, 1) ? 0 : -ENOMEM;
}

/* Goes backwards, since a call that makes a tail call lasts as long as that does. */
static int on_whole_calls(void *context, struct call_stack *stack, const struct flow_calls *calls)
{
	struct latency_pass *pass = context;
	for (size_t i = calls->count; i-- > 0;) {
		const struct flow_call *call = &calls->items[i];
		struct latency_row *row = TABLE_AT(&pass->latency->rows, call->function);
		uint64_t end = MAX(call->end_time, pass->tail_call_ends[call->depth]);
		pass->tail_call_ends[call->depth] = end & -(uint64_t)(call->tail_calls > 0);
		if (UNLIKELY(call->tail_calls >= MAX_TAIL_CALLERS))
			end = call->end_time;
		if (!row || !add_durations(row, stack, call->start_time, end - call->start_time, 1))
			return -ENOMEM;
		row->calls++;
	}
	return 0;
}

/* The calls that were not listed took no time. */
static int on_tallies(void *context, const struct call_stack *stack, const struct flow_calls *calls)
{
	struct latency_pass *pass = context;
	for (const struct flow_tally *tally = calls->tallies; tally < calls->tallies + calls->count; tally++) {
		struct latency_row *row = TABLE_AT(&pass->latency->rows, tally->function);
		if (!row ||
		    (tally->unlisted_calls && !add_durations(row, stack, tally->time, 0, tally->unlisted_calls)))
			return -ENOMEM;
		if (UNLIKELY(!row->function))
			row->function = calls->functions[tally->function];
		row->instructions += tally->instructions;
		row->calls += tally->unlisted_calls;
	}
	return 0;
}

static int on_leave(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct latency_pass *pass = context;
	struct latency *latency = pass->latency;
	if (frame->function) {
		struct latency_row *row = TABLE_AT(&latency->rows, frame->function->index);
		if (!row)
			return -ENOMEM;
		row->function = frame->function;
		row->instructions += frame->own_instructions;
		row->calls += frame->origin != FRAME_FOUND;
	}
	if (end == FRAME_REPLACED) {
		int waits = tail_callers_add(&pass->waiting, stack);
		return waits ? MIN(waits, 0) : time_call(latency, stack, frame);
	}

	struct tail_chain chain = tail_callers_take(&pass->waiting, stack);
	int r = end == FRAME_RETURNED ? time_call(latency, stack, frame) : 0;
	for (size_t i = 0; r >= 0 && end == FRAME_RETURNED && i < chain.count; i++)
		r = time_call(latency, stack, &chain.items[i].frame);
	return r;
}

uint64_t latency_percentile(const struct latency_row *row, unsigned percent)
{
	uint64_t rank = (row->timed_calls * percent + 99) / 100, seen = 0;
	if (rank == row->timed_calls)
		return row->max_ns;

	size_t bucket = 0;
	while ((seen += row->durations.items[bucket]) < rank)
		bucket++;
	uint64_t middle = (histogram_bucket_start(bucket) + histogram_bucket_start(bucket + 1)) / 2;
	return MIN(MAX(middle, row->min_ns), row->max_ns);
}

static int slowest_first(const void *first, const void *second)
{
	const struct latency_row *a = first, *b = second;
	return COMPARE(b->total_ns, a->total_ns) ?: compare_functions(a->function, b->function);
}

static void sort_rows(struct latency *latency)
{
	size_t kept = 0;
	VEC_FOREACH(row, &latency->rows)
		if (row->timed_calls)
			latency->rows.items[kept++] = *row;
	latency->rows.count = kept;
	VEC_SORT(&latency->rows, slowest_first);
}

static int add_trace(struct latency *latency, struct decoder *decoder)
{
	latency->coarse |= !decoder_has_fine_time(decoder);
	latency->slowed |= trace_facts(decoder->trace)->slowed;
	struct latency_pass pass = { .latency = latency };
	static const struct flow_call_filter takes_time = { .min_ns = 1, .min_instructions = UINT32_MAX };
	struct call_pass_options options = { .observer = { .context = &pass, .leave = on_leave },
					     .whole_calls = { .form = FLOW_CALLS_TIMED,
							      .filter = &takes_time,
							      .context = &pass,
							      .calls = on_whole_calls,
							      .tallies = on_tallies },
					     .wants_time = true };
	int r = decoder_need_time(decoder, "latency") ?: decode_calls(decoder, &options);
	tail_callers_free(&pass.waiting);
	return r;
}

int latency_measure(struct latency *latency, struct decoder *decoder)
{
	int r;
	while ((r = decoder_next_trace(decoder)) > 0 && (r = add_trace(latency, decoder)) >= 0)
		continue;
	if (r >= 0)
		sort_rows(latency);
	return r;
}

void latency_free(struct latency *latency)
{
	VEC_FOREACH(row, &latency->rows)
		VEC_FREE(&row->durations);
	VEC_FREE(&latency->rows);
}
