/* SPDX-License-Identifier: MIT */
/* --format latency: how long each function's calls took, from entry to return, callees and waiting included. */
#include "base/text.h"
#include "ptdecode/output/follow.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/histogram.h"
#include "ptdecode/output/profile.h"

enum {
	MAX_TAIL_CALLS = 16, /* in a row; an interpreter's go on for ever */
	BAR_WIDTH = 50,
};

struct latency_row {
	const struct function *function;
	uint64_t calls;
	uint64_t timed_calls; /* those seen from start to end */
	uint64_t instructions;
	uint64_t total_ns;
	uint64_t min_ns;
	uint64_t max_ns;
	uint64_t worst_time;
	int32_t worst_tid;
	histogram durations;
};

/* A function that ended in a tail call has not returned until its callee does. */
struct tail_caller {
	const struct function *function;
	uint64_t start_time;
	uint64_t start_instructions;
	size_t depth;
};

typedef VEC(struct tail_caller) tail_callers;

struct latency {
	VEC(struct latency_row) rows; /* by function index, until sorted */
	VEC(tail_callers) waiting;    /* by thread index */
	bool coarse;
	bool slowed;
};

static int time_call(struct latency *latency, const struct call_stack *stack, const struct tail_caller *call)
{
	if (stack->last_gap > call->start_instructions)
		return 0;

	struct latency_row *row = &latency->rows.items[call->function->index];
	uint64_t ns = stack->time - call->start_time;
	if (!row->timed_calls || ns > row->max_ns) {
		row->max_ns = ns;
		row->worst_time = call->start_time;
		row->worst_tid = stack->thread->tid;
	}
	row->min_ns = row->timed_calls++ ? MIN(row->min_ns, ns) : ns;
	row->total_ns += ns;
	return histogram_add(&row->durations, ns) ? 0 : -ENOMEM;
}

static int on_leave(void *context, struct call_stack *stack, struct frame *frame, enum frame_end end)
{
	struct latency *latency = context;
	tail_callers *waiting = TABLE_AT(&latency->waiting, stack->thread->index);
	struct latency_row *row = frame->function ? TABLE_AT(&latency->rows, frame->function->index) : NULL;
	if (!waiting || (frame->function && !row))
		return -ENOMEM;

	struct tail_caller call = { frame->function, frame->start_time, frame->start_instructions,
				    stack->frames.count };
	bool was_called = row && frame->origin != FRAME_FOUND;
	if (row) {
		row->function = frame->function;
		row->instructions += frame->own_instructions;
		row->calls += was_called;
	}

	bool has_room =
		waiting->count < MAX_TAIL_CALLS || waiting->items[waiting->count - MAX_TAIL_CALLS].depth != call.depth;
	if (end == FRAME_REPLACED && has_room)
		return !was_called || VEC_PUSH(waiting, call) ? 0 : -ENOMEM;

	int r = was_called && end != FRAME_LOST ? time_call(latency, stack, &call) : 0;
	for (; r >= 0 && end != FRAME_REPLACED && waiting->count && VEC_LAST(waiting)->depth >= call.depth;
	     waiting->count--)
		if (end == FRAME_RETURNED && VEC_LAST(waiting)->depth == call.depth)
			r = time_call(latency, stack, VEC_LAST(waiting));
	return r;
}

static uint64_t percentile(const struct latency_row *row, unsigned percent)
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

static void write_json(struct job *job, const struct latency *latency)
{
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	json_set_flag(document, "slowed", latency->slowed);
	json_set_flag(document, "coarse", latency->coarse);
	struct json_object *functions = json_set_array(document, "functions");
	VEC_FOREACH(row, &latency->rows) {
		struct json_object *item = json_append_object(functions);
		json_set_text(item, "name", function_name(row->function));
		json_set_text(item, "image", image_path(row->function->image));
		json_set_count(item, "calls", row->calls);
		json_set_count(item, "timed_calls", row->timed_calls);
		json_set_count(item, "instructions", row->instructions);
		json_set_count(item, "total_ns", row->total_ns);
		json_set_count(item, "min_ns", row->min_ns);
		json_set_count(item, "p50_ns", percentile(row, 50));
		json_set_count(item, "p99_ns", percentile(row, 99));
		json_set_count(item, "max_ns", row->max_ns);
		json_set_count(item, "worst_time", row->worst_time);
		json_set_id(item, "worst_tid", row->worst_tid);
	}
	gap_log_to_json(&job->gaps, document);
	json_write(&job->out, document);
}

/* A bar for each power of two. */
static void write_histogram(struct writer *out, const struct latency_row *row)
{
	uint64_t counts[65] = { 0 }, most = 1;
	size_t first = ARRAY_LENGTH(counts), last = 0;
	for (size_t bucket = 0; bucket < row->durations.count; bucket++) {
		if (!row->durations.items[bucket])
			continue;
		last = bucket ? 64 - (size_t)__builtin_clzll(histogram_bucket_start(bucket)) : 0;
		first = MIN(first, last);
		counts[last] += row->durations.items[bucket];
		most = MAX(most, counts[last]);
	}

	writer_printf(out, "\nCalls of %s that took at least\n", function_name(row->function));
	for (size_t bits = first; bits <= last; bits++) {
		writer_printf(out, "%10s %12s%s", format_duration(bits ? 1ULL << (bits - 1) : 0).text,
			      format_count(counts[bits]).text, counts[bits] ? " " : "");
		for (uint64_t length = (counts[bits] * BAR_WIDTH + most - 1) / most; length; length--)
			writer_text(out, "#");
		writer_text(out, "\n");
	}
}

static void write_table(struct job *job, const struct latency *latency)
{
	struct writer *out = &job->out;
	if (latency->slowed)
		writer_text(out, "Times are those of a run slowed by recording.\n");
	writer_printf(out, "%12s %9s %9s %9s %9s  %17s %8s  %s\n", "calls", "total", "p50", "p99", "max",
		      "worst call at", "tid", "function");
	VEC_FOREACH(row, &latency->rows)
		writer_printf(out, "%12s %9s %9s %9s %9s  %17s %8d  %s\n", format_count(row->timed_calls).text,
			      format_duration(row->total_ns).text, format_duration(percentile(row, 50)).text,
			      format_duration(percentile(row, 99)).text, format_duration(row->max_ns).text,
			      format_time(row->worst_time).text, row->worst_tid, function_name(row->function));

	const char *chosen = job->request->calls.function;
	VEC_FOREACH(row, &latency->rows)
		if (chosen && function_has_name(row->function, chosen))
			write_histogram(out, row);
}

static void latency_free(struct latency *latency)
{
	VEC_FOREACH(row, &latency->rows)
		VEC_FREE(&row->durations);
	VEC_FREE(&latency->rows);
	VEC_FOREACH(waiting, &latency->waiting)
		VEC_FREE(waiting);
	VEC_FREE(&latency->waiting);
}

static int add_trace(struct latency *latency, struct job *job)
{
	VEC_FOREACH(waiting, &latency->waiting)
		waiting->count = 0;
	latency->coarse |= !job_has_fine_time(job);
	latency->slowed |= trace_facts(job->trace)->slowed;
	struct follow_options options = { .observer = { .context = latency, .leave = on_leave }, .wants_time = true };
	return job_need_time(job, "latency") ?: follow_calls(job, &options);
}

int write_latency(struct job *job)
{
	AUTO(latency_free) struct latency latency = { 0 };
	int r;
	while ((r = job_next_trace(job)) > 0 && (r = add_trace(&latency, job)) >= 0)
		continue;
	if (r < 0)
		return r;

	sort_rows(&latency);
	(job->request->json ? write_json : write_table)(job, &latency);
	if (latency.coarse)
		tell_user(COARSE_TIME_WARNING);
	return 0;
}
