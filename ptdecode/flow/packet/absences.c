/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/absences.h"

#include <errno.h>
#include <string.h>

#include "base/macro.h"

static int compare_cpus(const void *a, const void *b)
{
	return COMPARE(((const struct ring_span *)a)->stream->cpu, ((const struct ring_span *)b)->stream->cpu);
}

/* `rings` are in order of CPU. */
static const struct ring_span *ring_of(const struct ring_span *rings, size_t count, int32_t cpu)
{
	struct ring_span key = { .stream = &(struct trace_stream){ .cpu = cpu } };
	return bsearch(&key, rings, count, sizeof(key), compare_cpus);
}

/* Finds the ring whose context switches begin last, among those that have lost some, and puts that time in `start`. */
static int find_least_known(const struct trace *trace, const struct ring_span *rings, size_t count,
			    struct ring_span *ret)
{
	AUTO(freep) uint64_t *since = calloc(count, sizeof(*since));
	if (!since)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		since[i] = rings[i].stream->known_since;
	for (size_t i = 0; i < trace_switch_count(trace); i++) {
		const struct trace_switch *event = trace_switch(trace, i);
		const struct ring_span *ring = ring_of(rings, count, event->cpu);
		if (ring)
			since[ring - rings] = MIN(since[ring - rings], event->time);
	}
	*ret = (struct ring_span){ 0 };
	for (size_t i = 0; i < count; i++)
		if (since[i] > ret->start)
			*ret = (struct ring_span){ .stream = rings[i].stream, .start = since[i] };
	return 0;
}

/* Stopping a ring takes time, and is over when that of the next begins. */
static uint64_t stopped_by(const struct ring_span *rings, size_t count, const struct ring_span *ring)
{
	uint64_t next = UINT64_MAX;
	for (size_t i = 0; i < count; i++)
		if (rings[i].end > ring->end)
			next = MIN(next, rings[i].end);
	return ring->end && next != UINT64_MAX ? next : ring->end;
}

/* Finds the threads that ran on a CPU that had been stopped, and then on one that had not. */
static int find_after_stop(const struct trace *trace, const struct ring_span *rings, size_t count, absence_list *ret)
{
	AUTO(freep) struct absence *latest = calloc(trace_thread_count(trace), sizeof(*latest));
	if (!latest)
		return -ENOMEM;
	for (size_t i = 0; i < trace_switch_count(trace); i++) {
		const struct trace_switch *event = trace_switch(trace, i);
		const struct ring_span *ring = ring_of(rings, count, event->cpu);
		struct absence *absence = &latest[event->thread->index];
		if (!ring || !ring->end)
			continue;
		if (event->leaves && event->time > ring->end)
			*absence = (struct absence){ event->time, event->thread, ring->stream, .is_certain = true };
		else if (!event->leaves && absence->stream && absence->stream != ring->stream &&
			 event->time < stopped_by(rings, count, ring) &&
			 !VEC_PUSH(ret, TAKE_AND_SET(*absence, (struct absence){ 0 })))
			return -ENOMEM;
	}
	return 0;
}

static int compare_times(const void *a, const void *b)
{
	const struct absence *left = a, *right = b;
	return COMPARE(left->time, right->time) ?: COMPARE(left->thread->index, right->thread->index);
}

int absences_find(const struct trace *trace, const struct ring_span *unsorted, size_t count, absence_list *ret)
{
	if (!count || !trace_switch_count(trace))
		return 0;
	AUTO(freep) struct ring_span *rings = calloc(count, sizeof(*rings));
	AUTO(freep) bool *is_present = calloc(trace_thread_count(trace), sizeof(*is_present));
	if (!rings || !is_present)
		return -ENOMEM;
	qsort(memcpy(rings, unsorted, count * sizeof(*rings)), count, sizeof(*rings), compare_cpus);
	struct ring_span least_known;
	if (find_least_known(trace, rings, count, &least_known) < 0)
		return -ENOMEM;

	for (size_t i = 0; i < trace_switch_count(trace); i++) {
		const struct trace_switch *event = trace_switch(trace, i);
		const struct ring_span *ring = ring_of(rings, count, event->cpu);
		bool *was_present = &is_present[event->thread->index];
		struct absence absence = { .time = event->time, .thread = event->thread };

		if (ring && event->time < ring->start) {
			absence.is_certain = true;
			absence.stream = TAKE_AND_SET(*was_present, false) ? ring->stream : NULL;
		} else if (event->leaves) {
			bool may_go_on = event->time < least_known.start && event->time != event->thread->exit_time;
			*was_present = !may_go_on;
			absence.stream = may_go_on ? least_known.stream : NULL;
			absence.time++;
		}
		if (absence.stream && !VEC_PUSH(ret, absence))
			return -ENOMEM;
	}
	int r = find_after_stop(trace, rings, count, ret);
	VEC_SORT(ret, compare_times);
	return r;
}
