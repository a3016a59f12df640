/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/delivery.h"

#include <errno.h>

#include "base/table.h"
#include "ptdecode/flow/fast/fast.h"

struct stream_progress {
	const struct trace_thread *flowing; /* the thread that ran on into the next segment, or NULL */
	uint64_t time;                      /* of its last run */
	size_t runs_ahead;                  /* of the next segment, delivered while it was provisional */
};

struct segment_result *delivery_blank(struct delivery *delivery)
{
	if (!delivery->spares)
		return calloc(1, sizeof(struct segment_result));
	return TAKE_AND_SET(delivery->spares, delivery->spares->next_spare);
}

static void recycle(struct delivery *delivery, struct segment_result *result)
{
	/* The large lists that fast_resolve() filled serve the next result, while they are in the processor's cache. */
	if (result->has_borrowed)
		result_swap_flow(result, delivery->scratch);
	result->has_borrowed = false;
	result_release(result);
	result->next_spare = delivery->spares;
	delivery->spares = result;
}

/* Times are estimates, and each CPU makes its own: a thread that moved must not seem to go back. */
static uint64_t advance_thread_time(struct delivery *delivery, const struct trace_thread *thread, uint64_t time)
{
	uint64_t *latest = &delivery->thread_times.items[thread->index];
	return *latest = MAX(*latest, time);
}

/* What has an earlier time than its run was delivered with gets that time. */
static struct flow_calls calls_of(const struct plan *plan, const struct segment_result *result,
				  const struct flow_event *event, uint64_t earliest)
{
	const struct result_calls *group = &result->call_groups.items[event->value];
	struct flow_calls calls = group->calls;
	calls.functions = spaces_functions(plan->spaces);
	calls.start_time = MAX(calls.start_time, earliest);

	if (event->type == FLOW_EVENT_TALLIES) {
		struct flow_tally *tallies = result->tallies.items + group->first;
		for (size_t i = 0; i < calls.count && tallies[i].time < earliest; i++)
			tallies[i].time = earliest;
		calls.tallies = tallies;
	} else if (plan->call_form == FLOW_CALLS_BRIEF) {
		calls.briefs = result->briefs.items + group->first;
	} else if (calls.count) {
		struct flow_call *items = result->calls.items + group->first;
		for (size_t i = 0; i < calls.count && items[i].start_time < earliest; i++) {
			items[i].start_time = earliest;
			items[i].end_time = MAX(items[i].end_time, earliest);
		}
		calls.items = items;
	}
	return calls;
}

static int show_event(struct delivery *delivery, const struct segment_result *result, const struct flow_run *run,
		      struct flow_event event)
{
	struct flow_calls calls;
	if (event.type == FLOW_EVENT_CALLS || event.type == FLOW_EVENT_TALLIES) {
		calls = calls_of(delivery->plan, result, &event, run->time);
		event.calls = &calls;
	}
	event.time = advance_thread_time(delivery, run->thread, event.time);
	if (event.type == FLOW_EVENT_GAP) {
		event.gap = &result->gaps.items[event.value];
		delivery->summary.gaps++;
	} else if (event.type == FLOW_EVENT_CPU_RECORD) {
		event.cpu_record = &result->segment.cpu_records->list.items[event.value].record;
	}
	return delivery->sink->event ? delivery->sink->event(delivery->sink->context, &event) : 0;
}

static int show_run(struct delivery *delivery, const struct segment_result *result, size_t index)
{
	const struct flow_sink *sink = delivery->sink;
	const struct result_run *entry = &result->runs.items[index];
	bool is_last = index + 1 == result->runs.count;
	size_t end_position = is_last ? result_position(result) : entry[1].first_position;
	size_t end_event = is_last ? result->events.count : entry[1].first_event;

	struct flow_run run = entry->run;
	if (!TABLE_AT(&delivery->thread_times, run.thread->index))
		return -ENOMEM;
	run.time = advance_thread_time(delivery, run.thread, run.time);
	delivery->summary.instructions += run.instructions;
	if (!delivery->summary.first_time)
		delivery->summary.first_time = run.time;

	int r = sink->run ? sink->run(sink->context, &run) : 0;
	size_t position = entry->first_position;
	for (size_t i = entry->first_event; i < end_event && !r; i++) {
		const struct result_event *placed = &result->events.items[i];
		r = replay(&delivery->buffer, sink, result, position, placed->position)
			    ?: show_event(delivery, result, &run, placed->event);
		position = placed->position;
	}
	return r ?: replay(&delivery->buffer, sink, result, position, end_position);
}

static int wait_for_turn(struct delivery *delivery, struct segment_result *result)
{
	if (result->next_run >= result->end_run) {
		recycle(delivery, result);
		return 0;
	}
	struct heap_entry entry = { result->runs.items[result->next_run].run.time, result->segment.index, result };
	if (heap_push(&delivery->waiting, entry))
		return 0;
	recycle(delivery, result);
	return -ENOMEM;
}

static int deliver_until(struct delivery *delivery, uint64_t time)
{
	int r = 0;
	while (!r && delivery->waiting.count && delivery->waiting.items[0].time <= time) {
		struct segment_result *result = heap_pop(&delivery->waiting).item;
		int shown = show_run(delivery, result, result->next_run++);
		int queued = wait_for_turn(delivery, result);
		r = shown ?: queued;
	}
	return r;
}

/*
 * Joins a result to the previous one of its stream: drops the FLOW_EVENT_ENABLED that only repeats the PSB's address,
 * and skips the runs that were delivered while the segment was provisional.
 */
static void join_to_stream(struct stream_progress *stream, struct segment_result *result)
{
	if (result->starts_flowing && stream->flowing == result->runs.items[0].run.thread)
		result->runs.items[0].first_event++;

	result->next_run = stream->runs_ahead;
	result->end_run = result->runs.count;
	bool ends_flowing = result->ends_flowing && result->runs.count;
	if (result->segment.provisional) {
		result->end_run -= ends_flowing;
		stream->runs_ahead = MAX(stream->runs_ahead, result->end_run);
	} else {
		stream->runs_ahead = 0;
		stream->flowing = ends_flowing ? VEC_LAST(&result->runs)->run.thread : NULL;
	}

	/* A stream's runs keep their order even if its timestamps go back. */
	for (size_t i = result->next_run; i < result->end_run; i++) {
		struct flow_run *run = &result->runs.items[i].run;
		stream->time = run->time = MAX(run->time, stream->time);
	}
}

static int resolve(struct delivery *delivery, struct segment_result *result)
{
	if (!fast_needs_resolving(result, delivery->plan))
		return 0;
	delivery->scratch = delivery->scratch ?: calloc(1, sizeof(*delivery->scratch));
	delivery->resolver = delivery->resolver ?: fast_resolver_new();
	if (!delivery->scratch || !delivery->resolver ||
	    !fast_resolve(delivery->resolver, result, delivery->plan, delivery->scratch))
		return -ENOMEM;
	result_swap_flow(result, delivery->scratch);
	result->has_borrowed = true;
	result->steps.count = result->ranges.count = result->marks.count = 0;
	return 0;
}

int delivery_add(struct delivery *delivery, struct segment_result *result)
{
	const struct segment *segment = &result->segment;
	int r = deliver_until(delivery, segment->time) ?: resolve(delivery, result);
	if (!r && !TABLE_AT(&delivery->streams, segment->stream_index))
		r = -ENOMEM;
	if (r) {
		recycle(delivery, result);
		return r;
	}

	if (delivery->kept)
		kept_add(delivery->kept, result, *delivery->sink->keep_filter);
	if (segment->size && !segment->provisional) {
		delivery->summary.segments++;
		delivery->summary.libipt_segments += result->by_libipt;
		delivery->summary.clock_resets += segment->clock_was_reset;
		delivery->summary.disputed_returns += result->disputed_returns;
	}
	delivery->summary.last_time = MAX(delivery->summary.last_time, result->last_time);
	join_to_stream(&delivery->streams.items[segment->stream_index], result);
	return wait_for_turn(delivery, result);
}

int delivery_flush(struct delivery *delivery)
{
	return deliver_until(delivery, UINT64_MAX);
}

void delivery_free(struct delivery *delivery)
{
	VEC_FOREACH(entry, &delivery->waiting)
		result_free(entry->item);
	while (delivery->spares)
		result_free(delivery_blank(delivery));
	fast_resolver_free(delivery->resolver);
	result_free(delivery->scratch);
	replay_buffer_free(&delivery->buffer);
	VEC_FREE(&delivery->waiting);
	VEC_FREE(&delivery->streams);
	VEC_FREE(&delivery->thread_times);
}
