/* SPDX-License-Identifier: MIT */
#include "ptdecode/samples/samples.h"

#include "base/error.h"
#include "base/units.h"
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

uint64_t samples_lost(const struct trace *trace)
{
	uint64_t count = 0;
	for (size_t i = 0; i < trace_sample_loss_count(trace); i++)
		count += trace_sample_loss(trace, i)->count;
	return count;
}

uint64_t samples_interval(const struct trace *trace)
{
	const struct perf_event_attr *event = chosen_event(trace);
	if (!event || !event->sample_period)
		return NS_PER_MS;
	if (event->freq)
		return NS_PER_S / event->sample_freq;
	bool counts_ns = event->type == PERF_TYPE_SOFTWARE &&
			 (event->config == PERF_COUNT_SW_CPU_CLOCK || event->config == PERF_COUNT_SW_TASK_CLOCK);
	return counts_ns ? MIN(event->sample_period, (uint64_t)NS_PER_S) : NS_PER_MS;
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
		/* Each mode's part starts with an instruction's own address. Add 1, to treat it as a return address. */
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
struct timed_record {
	uint64_t time;
	size_t order;
	const struct trace_sample *sample; /* NULL for the loss whose index is `order` */
};

struct timed_records {
	VEC(struct timed_record) list;
};

static void records_free(struct timed_records *records)
{
	VEC_FREE(&records->list);
}

static int compare_records(const void *left, const void *right)
{
	const struct timed_record *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

static bool is_in_window(const struct flow_options *options, uint64_t time, uint64_t duration)
{
	return time + duration >= options->from_time && (!options->to_time || time <= options->to_time);
}

static bool select_records(const struct trace *trace, const struct flow_options *options, struct timed_records *records)
{
	size_t losses = trace_sample_loss_count(trace), samples = trace_sample_count(trace);
	const struct perf_event_attr *event = chosen_event(trace);

	for (size_t i = 0; i < losses; i++) {
		const struct trace_sample_loss *loss = trace_sample_loss(trace, i);
		bool is_wanted = !loss->time || is_in_window(options, loss->time, loss->duration);
		if (is_wanted && !VEC_PUSH(&records->list, (struct timed_record){ loss->time, i, NULL }))
			return false;
	}
	for (size_t i = 0; i < samples; i++) {
		const struct trace_sample *sample = trace_sample(trace, i);
		bool is_wanted = is_same_event(event, trace_event(trace, sample->event)) &&
				 is_in_window(options, sample->time, 0) &&
				 (!options->tid || options->tid == sample->thread->tid);
		if (is_wanted && !VEC_PUSH(&records->list, (struct timed_record){ sample->time, losses + i, sample }))
			return false;
	}
	VEC_SORT(&records->list, compare_records);
	return true;
}

struct sample_delivery {
	const struct spaces *spaces;
	const struct flow_sink *sink;
	struct flow_summary *summary;
	const struct trace_thread *thread; /* the one last sampled, to which a loss is attributed */
};

static struct decoded_sample sample_at(const struct sample_delivery *delivery, const struct trace_thread *thread,
				       uint64_t time)
{
	uint64_t until;
	return (struct decoded_sample){
		.run = { .thread = thread, .space = spaces_at(delivery->spaces, thread, time, &until), .time = time }
	};
}

static int deliver_run(const struct sample_delivery *delivery, const struct decoded_sample *sample)
{
	return delivery->sink->run ? delivery->sink->run(delivery->sink->context, &sample->run) : 0;
}

static int deliver_sample(struct sample_delivery *delivery, const struct trace_sample *raw)
{
	uint64_t chain[MAX_DEPTH];
	struct decoded_sample sample = sample_at(delivery, raw->thread, raw->time);
	sample.run.instructions = 1;
	sample.chain = chain;
	sample.depth = clean_chain(raw, sample.run.space, chain);

	if (!delivery->summary->instructions++)
		delivery->summary->first_time = raw->time;
	delivery->summary->last_time = raw->time;
	delivery->thread = raw->thread;
	return deliver_run(delivery, &sample);
}

static enum flow_gap_cause cause_of(const struct trace_sample_loss *loss)
{
	switch (loss->cause) {
	case TRACE_BREAK_RING_FULL:
		return FLOW_GAP_RING_FULL;
	case TRACE_BREAK_TRACING_OFF:
		return FLOW_GAP_TRACING_OFF;
	case TRACE_BREAK_SLOW_READER:
		return FLOW_GAP_SLOW_READER;
	case TRACE_BREAK_TRUNCATED:
		return FLOW_GAP_TRUNCATED;
	default:
		return FLOW_GAP_DAMAGE;
	}
}

static int deliver_loss(const struct sample_delivery *delivery, const struct trace_sample_loss *loss)
{
	uint64_t time = loss->time ?: delivery->summary->last_time;
	struct decoded_sample empty = sample_at(delivery, delivery->thread, time);
	struct flow_gap gap = { .cause = cause_of(loss), .ns = loss->duration, .reason = SAMPLES_GAP_REASON };
	struct flow_event event = { .type = loss->cause == TRACE_BREAK_OVERWRITTEN ? FLOW_EVENT_OLDEST : FLOW_EVENT_GAP,
				    .time = time,
				    .gap = &gap };
	delivery->summary->gaps += event.type == FLOW_EVENT_GAP;
	const struct flow_sink *sink = delivery->sink;
	return deliver_run(delivery, &empty) ?: sink->event ? sink->event(sink->context, &event) : 0;
}

static const struct trace_thread *first_thread(const struct trace *trace, const struct timed_records *records)
{
	static const struct trace_thread unknown = { .pid = -1, .tid = -1, .comm = "" };
	VEC_FOREACH(record, &records->list)
		if (record->sample)
			return record->sample->thread;
	return trace_thread_count(trace) ? trace_thread(trace, 0) : &unknown;
}

int samples_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		   const struct flow_sink *sink, struct flow_summary *ret_summary, struct ptbuf_error *error)
{
	int r;
	while ((r = trace_read_more(trace, error)) > 0)
		continue;
	if (r >= 0)
		r = spaces_update(spaces, error);
	if (r < 0)
		return r;

	AUTO(records_free) struct timed_records records = { 0 };
	if (!select_records(trace, options, &records))
		return FAIL_NO_MEMORY(error);
	*ret_summary = (struct flow_summary){ 0 };
	struct sample_delivery delivery = { spaces, sink, ret_summary, first_thread(trace, &records) };
	for (size_t i = 0; r == 0 && i < records.list.count; i++) {
		const struct timed_record *record = &records.list.items[i];
		r = record->sample ? deliver_sample(&delivery, record->sample)
				   : deliver_loss(&delivery, trace_sample_loss(trace, record->order));
	}
	return MIN(r, 0);
}
