/* SPDX-License-Identifier: MIT */
/* A sample is the fields that its event asked for, in the order in which the kernel's perf_output_sample() has them. */
#include <errno.h>

#include "ptdecode/input/reader.h"

enum {
	BRANCH_ENTRY_WORDS = 3,
	BRANCH_COUNTERS = 1 << 19, /* PERF_SAMPLE_BRANCH_COUNTERS, since Linux 6.8 */
};

/* Passes over one word for each bit in `fields`. */
static void skip_fields(struct cursor *body, uint64_t fields)
{
	cursor_take(body, __builtin_popcountll(fields) * sizeof(uint64_t));
}

static struct cursor take_words(struct cursor *body, uint64_t count, size_t words_each)
{
	return cursor_take(body, MIN(count, UINT32_MAX) * words_each * sizeof(uint64_t));
}

static void skip_counts(struct cursor *body, uint64_t format)
{
	uint64_t count = format & PERF_FORMAT_GROUP ? CURSOR_READ(body, uint64_t) : 1;
	skip_fields(body, format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
	take_words(body, count, 1 + __builtin_popcountll(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST)));
}

static void skip_registers(struct cursor *body, uint64_t mask)
{
	if (CURSOR_READ(body, uint64_t) != PERF_SAMPLE_REGS_ABI_NONE)
		skip_fields(body, mask);
}

/* `body` is just past the call chain. */
static struct cursor find_trace_bytes(struct cursor body, const struct perf_event_attr *attr)
{
	uint64_t type = attr->sample_type;
	if (type & PERF_SAMPLE_RAW)
		cursor_take(&body, CURSOR_READ(&body, uint32_t));
	if (type & PERF_SAMPLE_BRANCH_STACK) {
		uint64_t count = CURSOR_READ(&body, uint64_t);
		skip_fields(&body, attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX);
		take_words(&body, count, BRANCH_ENTRY_WORDS + !!(attr->branch_sample_type & BRANCH_COUNTERS));
	}
	if (type & PERF_SAMPLE_REGS_USER)
		skip_registers(&body, attr->sample_regs_user);
	if (type & PERF_SAMPLE_STACK_USER && cursor_take(&body, CURSOR_READ(&body, uint64_t)).left)
		cursor_take(&body, sizeof(uint64_t));
	skip_fields(&body, type & (PERF_SAMPLE_WEIGHT_TYPE | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION));
	if (type & PERF_SAMPLE_REGS_INTR)
		skip_registers(&body, attr->sample_regs_intr);
	skip_fields(&body, type & (PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP | PERF_SAMPLE_DATA_PAGE_SIZE |
				   PERF_SAMPLE_CODE_PAGE_SIZE));
	return cursor_take(&body, CURSOR_READ(&body, uint64_t));
}

/* perf puts the id at the same place in the samples of all events. */
static int event_of_sample(const struct trace *trace, struct cursor body)
{
	if (trace->events.count < 2)
		return trace->events.count ? 0 : -1;
	uint64_t type = trace->events.items[0].sample_type;
	if (!(type & PERF_SAMPLE_IDENTIFIER)) {
		if (!(type & PERF_SAMPLE_ID))
			return 0;
		skip_fields(&body, type & (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR));
	}
	return trace_event_by_id(trace, CURSOR_READ(&body, uint64_t));
}

/* Copies bytes that lie outside the input: a compressed record is decompressed into a buffer that is used again. */
static bool copy_if_temporary(struct trace *trace, struct cursor *bytes)
{
	struct cursor input = input_bytes(trace->input);
	if (!bytes->left || (uintptr_t)bytes->next - (uintptr_t)input.next < input.left)
		return true;
	void *copy = trace_own(trace, malloc(bytes->left));
	bytes->next = copy ? memcpy(copy, bytes->next, bytes->left) : NULL;
	return copy;
}

int samples_read(struct trace *trace, struct perf_event_header header, struct cursor body)
{
	int index = event_of_sample(trace, body);
	if (index < 0)
		return 0;
	const struct perf_event_attr *attr = &trace->events.items[index];
	uint64_t type = attr->sample_type, mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
	struct pending_event event = { .kind = PENDING_SAMPLE, .pid = -1, .tid = -1, .cpu = -1 };
	struct trace_sample sample = { .event = index,
				       .period = attr->freq ? 1 : attr->sample_period ?: 1,
				       .in_kernel = mode != PERF_RECORD_MISC_USER && mode != PERF_RECORD_MISC_GUEST_USER };

	skip_fields(&body, type & PERF_SAMPLE_IDENTIFIER);
	if (type & PERF_SAMPLE_IP)
		sample.ip = CURSOR_READ(&body, uint64_t);
	if (type & PERF_SAMPLE_TID) {
		event.pid = CURSOR_READ(&body, int32_t);
		event.tid = CURSOR_READ(&body, int32_t);
	}
	if (type & PERF_SAMPLE_TIME)
		event.time = CURSOR_READ(&body, uint64_t);
	skip_fields(&body, type & (PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID));
	if (type & PERF_SAMPLE_CPU)
		event.cpu = (int32_t)CURSOR_READ(&body, uint64_t);
	if (type & PERF_SAMPLE_PERIOD)
		sample.period = CURSOR_READ(&body, uint64_t);
	if (type & PERF_SAMPLE_READ)
		skip_counts(&body, attr->read_format);
	struct cursor chain = take_words(&body, type & PERF_SAMPLE_CALLCHAIN ? CURSOR_READ(&body, uint64_t) : 0, 1);
	struct cursor bytes = type & PERF_SAMPLE_AUX ? find_trace_bytes(body, attr) : (struct cursor){ 0 };
	if (body.overrun || bytes.overrun)
		return 0;
	if (!copy_if_temporary(trace, &chain) || !copy_if_temporary(trace, &bytes))
		return -ENOMEM;

	sample.time = event.time;
	sample.cpu = event.cpu;
	sample.callchain = chain.next;
	sample.callchain_length = chain.left / sizeof(uint64_t);
	event.sample = trace->samples.count;
	if (!VEC_PUSH(&trace->samples, sample) || threads_queue(trace, event) < 0)
		return -ENOMEM;
	return bytes.left && trace->has_pt ? streams_add_sample(trace, &event, bytes) : 0;
}

/* PERF_RECORD_LOST gives a loss's count, and ptd's LOSS record that follows it gives the duration. They are merged. */
int samples_add_loss(struct trace *trace, struct trace_sample_loss loss)
{
	if (trace->sample_losses.count && !loss.count) {
		struct trace_sample_loss *last = VEC_LAST(&trace->sample_losses);
		if (last->time == loss.time && last->cause == loss.cause && last->count) {
			last->duration = loss.duration;
			return 0;
		}
	}
	trace->kept_records++;
	return VEC_PUSH(&trace->sample_losses, loss) ? 0 : -ENOMEM;
}

static int compare_samples(const void *left, const void *right)
{
	const struct trace_sample *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->thread->index, b->thread->index) ?: COMPARE(a->ip, b->ip);
}

void samples_sort_batch(struct trace *trace)
{
	size_t count = trace->samples.count - trace->samples_sorted;
	if (count)
		qsort(trace->samples.items + trace->samples_sorted, count, sizeof(struct trace_sample),
		      compare_samples);
	trace->samples_sorted += count;
}

size_t trace_event_count(const struct trace *trace)
{
	return trace->events.count;
}

const struct perf_event_attr *trace_event(const struct trace *trace, size_t index)
{
	return &trace->events.items[index];
}

int trace_event_by_id(const struct trace *trace, uint64_t id)
{
	return id_table_find(trace->event_ids, id);
}

size_t trace_sample_count(const struct trace *trace)
{
	return trace->samples_sorted;
}

const struct trace_sample *trace_sample(const struct trace *trace, size_t index)
{
	return &trace->samples.items[index];
}

size_t trace_sample_loss_count(const struct trace *trace)
{
	return trace->sample_losses.count;
}

const struct trace_sample_loss *trace_sample_loss(const struct trace *trace, size_t index)
{
	return &trace->sample_losses.items[index];
}

size_t trace_extra_record_count(const struct trace *trace)
{
	return trace->extra_records.count;
}

const struct trace_extra_record *trace_extra_record(const struct trace *trace, size_t index)
{
	return &trace->extra_records.items[index];
}
