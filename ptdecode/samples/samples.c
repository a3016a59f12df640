/* SPDX-License-Identifier: MIT */
#include "ptdecode/samples/samples.h"

#include "base/error.h"
#include "ptdecode/input/facts.h"

enum {
	MAX_DEPTH = 1024
};

/* On a hybrid CPU perf opens a generic event once for each kind of core, which it names in the upper half. */
static bool is_same_event(const struct perf_event_attr *a, const struct perf_event_attr *b)
{
	uint64_t mask = a->type == PERF_TYPE_HARDWARE ? PERF_HW_EVENT_MASK : UINT64_MAX;
	return a->type == b->type && !((a->config ^ b->config) & mask) && a->config1 == b->config1;
}

static const struct perf_event_attr *chosen_event(const struct trace *trace)
{
	size_t first = trace_sample_count(trace) ? SIZE_MAX : 0;
	for (size_t i = 0; first && i < trace_sample_count(trace); i++)
		first = MIN(first, trace_sample(trace, i)->event);
	return first < trace_event_count(trace) ? trace_event(trace, first) : NULL;
}

/* perf's own files name their events in a section that is not read. */
static const char *name_of(const struct perf_event_attr *event)
{
	if (event &&
	    is_same_event(event, &(struct perf_event_attr){ PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_CPU_CYCLES }))
		return "cycles";
	if (event &&
	    is_same_event(event, &(struct perf_event_attr){ PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK }))
		return "cpu-clock";
	return "perf's first event";
}

const char *samples_event(const struct trace *trace)
{
	const struct trace_facts *facts = trace_facts(trace);
	return facts->sampled ? facts->event ?: name_of(chosen_event(trace)) : NULL;
}

uint64_t samples_left_out(const struct trace *trace)
{
	const struct perf_event_attr *event = chosen_event(trace);
	uint64_t count = 0;
	for (size_t i = 0; i < trace_sample_count(trace); i++)
		count += !is_same_event(event, trace_event(trace, trace_sample(trace, i)->event));
	return count;
}

/*
 * In code without frame pointers the kernel follows whatever is in the register, so the user's part of a chain is
 * believed only as far as it leads to code. The kernel's part is sound, and is left out only for want of its code.
 */
static size_t clean_chain(const struct trace_sample *raw, const struct space *space, uint64_t chain[static MAX_DEPTH])
{
	size_t depth = 0;
	bool in_user_mode = !raw->in_kernel, was_interrupted = true, is_innermost = true;
	chain[depth++] = raw->ip;

	for (size_t i = 0; i < raw->callchain_length && depth < MAX_DEPTH; i++) {
		uint64_t address = trace_sample_frame(raw, i);
		if (address >= (uint64_t)PERF_CONTEXT_MAX) {
			in_user_mode = address == (uint64_t)PERF_CONTEXT_USER;
			was_interrupted = true;
			continue;
		}
		/* Each mode's part starts at an instruction, which is made to look like a return address. */
		address += TAKE_AND_SET(was_interrupted, false);
		if (TAKE_AND_SET(is_innermost, false) && in_user_mode != raw->in_kernel)
			continue; /* the same place as `ip`, give or take the skid */
		if (space_find(space, address - 1))
			chain[depth++] = address;
		else if (in_user_mode)
			break;
	}
	return depth;
}

/* A sample or a loss, for putting both in order. */
struct moment {
	uint64_t time;
	size_t order;
	const struct trace_sample *sample; /* NULL for the loss whose index is `order` */
};

struct moments {
	VEC(struct moment) list;
};

static void moments_free(struct moments *moments)
{
	VEC_FREE(&moments->list);
}

static int compare_moments(const void *left, const void *right)
{
	const struct moment *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

static bool is_in_window(const struct flow_options *options, uint64_t time, uint64_t duration)
{
	return time + duration >= options->from_time && (!options->to_time || time <= options->to_time);
}

static bool select_moments(const struct trace *trace, const struct flow_options *options, struct moments *moments)
{
	size_t losses = trace_sample_loss_count(trace), samples = trace_sample_count(trace);
	const struct perf_event_attr *event = chosen_event(trace);
	if (!VEC_RESERVE(&moments->list, losses + samples))
		return false;

	for (size_t i = 0; i < losses; i++) {
		const struct trace_sample_loss *loss = trace_sample_loss(trace, i);
		if (!loss->time || is_in_window(options, loss->time, loss->duration))
			moments->list.items[moments->list.count++] = (struct moment){ loss->time, i, NULL };
	}
	for (size_t i = 0; i < samples; i++) {
		const struct trace_sample *sample = trace_sample(trace, i);
		if (is_same_event(event, trace_event(trace, sample->event)) && is_in_window(options, sample->time, 0) &&
		    (!options->tid || options->tid == sample->thread->tid))
			moments->list.items[moments->list.count++] =
				(struct moment){ sample->time, losses + i, sample };
	}
	VEC_SORT(&moments->list, compare_moments);
	return true;
}

static int show_sample(const struct trace_sample *raw, const struct spaces *spaces, const struct sample_sink *sink)
{
	uint64_t chain[MAX_DEPTH], until;
	struct sample sample = { .thread = raw->thread,
				 .space = spaces_at(spaces, raw->thread, raw->time, &until),
				 .time = raw->time,
				 .chain = chain };
	sample.depth = clean_chain(raw, sample.space, chain);
	return sink->sample(sink->context, &sample);
}

int samples_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		   const struct sample_sink *sink, struct ptbuf_error *error)
{
	int r;
	while ((r = trace_read_more(trace, error)) > 0)
		continue;
	if (r >= 0)
		r = spaces_update(spaces, error);
	if (r < 0)
		return r;

	AUTO(moments_free) struct moments moments = { 0 };
	if (!select_moments(trace, options, &moments))
		return FAIL_NO_MEMORY(error);
	for (size_t i = 0; r == 0 && i < moments.list.count; i++) {
		const struct moment *moment = &moments.list.items[i];
		if (moment->sample && sink->sample)
			r = show_sample(moment->sample, spaces, sink);
		else if (!moment->sample && sink->lost)
			r = sink->lost(sink->context, trace_sample_loss(trace, moment->order));
	}
	return MIN(r, 0);
}
