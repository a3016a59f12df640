/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/delivery.h"

#include <errno.h>
#include <string.h>

#include "base/macro.h"

struct stream_progress {
	const struct trace_thread *flowing; /* the thread that ran on into the next segment, or NULL */
	uint64_t time;                      /* of its last run */
	size_t runs_ahead;                  /* of the next segment, delivered while it was provisional */
};

/* Makes `index` valid, with zeroes in any new items. */
#define VEC_REACH(vec, index)                                                                            \
	((index) < (vec)->count ||                                                                       \
	 (VEC_RESERVE(vec, (index) + 1 - (vec)->count) &&                                                \
	  (memset((vec)->items + (vec)->count, 0, ((index) + 1 - (vec)->count) * sizeof(*(vec)->items)), \
	   (vec)->count = (index) + 1)))

struct transcript *delivery_blank(struct delivery *delivery)
{
	if (!delivery->spares)
		return calloc(1, sizeof(struct transcript));
	return TAKE_AND_SET(delivery->spares, delivery->spares->next_spare);
}

static void recycle(struct delivery *delivery, struct transcript *transcript)
{
	transcript_release(transcript);
	transcript->next_spare = delivery->spares;
	delivery->spares = transcript;
}

/* Times are estimates, and each CPU makes its own: a thread that moved must not seem to go back. */
static uint64_t advance_thread_time(struct delivery *delivery, const struct trace_thread *thread, uint64_t time)
{
	uint64_t *latest = &delivery->thread_times.items[thread->index];
	return *latest = MAX(*latest, time);
}

static int show_event(struct delivery *delivery, const struct transcript *transcript, const struct flow_run *run,
		      struct flow_event event)
{
	event.time = advance_thread_time(delivery, run->thread, event.time);
	if (event.type == FLOW_EVENT_GAP) {
		event.gap = &transcript->gaps.items[event.value];
		delivery->summary.gaps++;
	} else if (event.type == FLOW_EVENT_ASIDE) {
		event.aside = &transcript->segment.asides->list.items[event.value].record;
	}
	return delivery->sink->event ? delivery->sink->event(delivery->sink->context, &event) : 0;
}

static int show_run(struct delivery *delivery, const struct transcript *transcript, size_t index)
{
	const struct flow_sink *sink = delivery->sink;
	const struct transcript_run *entry = &transcript->runs.items[index];
	bool is_last = index + 1 == transcript->runs.count;
	size_t end_position = is_last ? transcript_position(transcript) : entry[1].first_position;
	size_t end_mark = is_last ? transcript->marks.count : entry[1].first_mark;

	struct flow_run run = entry->run;
	if (!VEC_REACH(&delivery->thread_times, run.thread->index))
		return -ENOMEM;
	run.time = advance_thread_time(delivery, run.thread, run.time);
	delivery->summary.instructions += run.instructions;
	if (!delivery->summary.first_time)
		delivery->summary.first_time = run.time;

	int r = sink->run ? sink->run(sink->context, &run) : 0;
	size_t position = entry->first_position;
	for (size_t i = entry->first_mark; i < end_mark && !r; i++) {
		const struct mark *mark = &transcript->marks.items[i];
		r = replay(&delivery->unfolded, sink, transcript, position, mark->position)
			    ?: show_event(delivery, transcript, &run, mark->event);
		position = mark->position;
	}
	return r ?: replay(&delivery->unfolded, sink, transcript, position, end_position);
}

static int wait_for_turn(struct delivery *delivery, struct transcript *transcript)
{
	if (transcript->next_run >= transcript->end_run) {
		recycle(delivery, transcript);
		return 0;
	}
	struct heap_entry entry = { transcript->runs.items[transcript->next_run].run.time, transcript->segment.index,
				    transcript };
	if (heap_push(&delivery->waiting, entry))
		return 0;
	recycle(delivery, transcript);
	return -ENOMEM;
}

static int deliver_until(struct delivery *delivery, uint64_t time)
{
	int r = 0;
	while (!r && delivery->waiting.count && delivery->waiting.items[0].time <= time) {
		struct transcript *transcript = heap_pop(&delivery->waiting).item;
		int shown = show_run(delivery, transcript, transcript->next_run++);
		int queued = wait_for_turn(delivery, transcript);
		r = shown ?: queued;
	}
	return r;
}

/* Joins the transcript to what went before it in its stream. */
static void stitch(struct stream_progress *stream, struct transcript *transcript)
{
	if (transcript->starts_flowing && stream->flowing == transcript->runs.items[0].run.thread)
		transcript->runs.items[0].first_mark++;

	transcript->next_run = stream->runs_ahead;
	transcript->end_run = transcript->runs.count;
	bool ends_flowing = transcript->ends_flowing && transcript->runs.count;
	if (transcript->segment.provisional) {
		transcript->end_run -= ends_flowing;
		stream->runs_ahead = MAX(stream->runs_ahead, transcript->end_run);
	} else {
		stream->runs_ahead = 0;
		stream->flowing = ends_flowing ? VEC_LAST(&transcript->runs)->run.thread : NULL;
	}

	/* Whatever the packets claim, a stream's runs come in their own order. */
	for (size_t i = transcript->next_run; i < transcript->end_run; i++) {
		struct flow_run *run = &transcript->runs.items[i].run;
		stream->time = run->time = MAX(run->time, stream->time);
	}
}

int delivery_add(struct delivery *delivery, struct transcript *transcript)
{
	const struct segment *segment = &transcript->segment;
	int r = deliver_until(delivery, segment->time);
	if (!r && !VEC_REACH(&delivery->streams, segment->stream_index))
		r = -ENOMEM;
	if (r) {
		recycle(delivery, transcript);
		return r;
	}

	if (segment->size && !segment->provisional) {
		delivery->summary.segments++;
		delivery->summary.libipt_segments += transcript->by_libipt;
	}
	delivery->summary.last_time = MAX(delivery->summary.last_time, transcript->last_time);
	stitch(&delivery->streams.items[segment->stream_index], transcript);
	return wait_for_turn(delivery, transcript);
}

int delivery_flush(struct delivery *delivery)
{
	return deliver_until(delivery, UINT64_MAX);
}

void delivery_free(struct delivery *delivery)
{
	VEC_FOREACH(entry, &delivery->waiting)
		transcript_free(entry->item);
	while (delivery->spares)
		transcript_free(delivery_blank(delivery));
	unfolded_free(&delivery->unfolded);
	VEC_FREE(&delivery->waiting);
	VEC_FREE(&delivery->streams);
	VEC_FREE(&delivery->thread_times);
}
