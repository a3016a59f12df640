/* SPDX-License-Identifier: MIT */
/* The whole decode: the splitter's segments go to the crew in batches, and their transcripts on to the sink. */
#include "ptdecode/flow/flow.h"

#include <sched.h>

#include "base/error.h"
#include "ptdecode/flow/crew.h"
#include "ptdecode/flow/delivery.h"
#include "ptdecode/flow/lane.h"
#include "ptdecode/flow/splitter.h"

enum {
	/* Each job warms caches of its own, so more than this rarely pay unless asked for. */
	MAX_DEFAULT_JOBS = 8,
	MAX_JOBS = 256,
};

struct decode {
	struct plan plan;
	struct splitter *splitter;
	struct crew *crew;
	struct delivery delivery;
	uint64_t done_bytes;
	uint64_t batched_segments;
};

const char *flow_gap_cause_name(enum flow_gap_cause cause)
{
	static const char *const names[FLOW_GAP_CAUSES] = {
		[FLOW_GAP_OVERFLOW] = "overflow",
		[FLOW_GAP_RING_FULL] = "ring-full",
		[FLOW_GAP_TRACING_OFF] = "tracing-off",
		[FLOW_GAP_PARTIAL] = "partial",
		[FLOW_GAP_SLOW_READER] = "slow-reader",
		[FLOW_GAP_DAMAGE] = "damage",
		[FLOW_GAP_TRUNCATED] = "truncated",
		[FLOW_GAP_MISSING_CODE] = "missing-code",
		[FLOW_GAP_UNKNOWN_INSTRUCTION] = "unknown-instruction",
		[FLOW_GAP_BAD_TRACE] = "bad-trace",
	};
	return names[cause];
}

static unsigned job_count(unsigned asked)
{
	if (asked)
		return MIN(asked, MAX_JOBS);
	cpu_set_t cpus;
	return sched_getaffinity(0, sizeof(cpus), &cpus) < 0 ? MAX_DEFAULT_JOBS
							     : MIN(CPU_COUNT(&cpus), MAX_DEFAULT_JOBS);
}

static bool is_selected(const struct flow_options *options, const struct segment *segment)
{
	if (options->tid && segment->stream->tid >= 0 && segment->stream->tid != options->tid)
		return false;
	return segment->index >= options->first_segment && segment->end_time >= options->from_time;
}

/* Whether this segment, and so each later one, lies past the selection. */
static bool is_past_selection(const struct flow_options *options, const struct segment *segment)
{
	return segment->time > options->to_time ||
	       (options->segment_count && segment->index >= options->first_segment + options->segment_count);
}

/*
 * Steps are best read while still in the CPU's cache, so there is only a segment for each lane. The first batches are
 * smaller yet, for a sink that has seen enough at once.
 */
static bool is_full(const struct decode *decode, const struct batch *batch)
{
	bool is_ordered = plan_is_ordered(&decode->plan);
	uint64_t enough = is_ordered ? 128 * KIB : 4 * MIB;
	size_t most = is_ordered ? MIN(decode->batched_segments + 1, MAX_BATCH_SEGMENTS) : MAX_BATCH_SEGMENTS;
	return batch->count == most || batch->bytes >= 8 * enough ||
	       (batch->bytes >= enough && batch->count >= MAX_LANES);
}

static int fill_batch(struct decode *decode, struct batch *batch)
{
	const struct flow_options *options = &decode->plan.options;
	while (!is_full(decode, batch)) {
		struct segment segment;
		int r = splitter_next(decode->splitter, &segment);
		if (r <= 0)
			return r;

		AUTO(freep) uint8_t *copy = segment.copy;
		if (is_past_selection(options, &segment))
			return FLOW_STOP;
		if (!is_selected(options, &segment)) {
			decode->done_bytes += segment.size;
			continue;
		}

		struct transcript *transcript = delivery_blank(&decode->delivery);
		if (!transcript)
			return -ENOMEM;
		transcript->segment = segment;
		transcript->segment.copy = TAKE(copy);
		batch->transcripts[batch->count++] = transcript;
		batch->bytes += segment.provisional ? 0 : segment.size;
	}
	return 0;
}

static int report_counts(const struct flow_sink *sink, struct block_store *store)
{
	int r = store && sink->detail == FLOW_COUNTS ? block_store_report_counts(store, sink) : 0;
	block_store_unref(store);
	return r;
}

static int deliver_batch(struct decode *decode, struct batch *batch)
{
	const struct flow_sink *sink = decode->delivery.sink;
	struct flow_summary *summary = &decode->delivery.summary;
	if (batch->differences && !summary->differences)
		summary->first_difference = batch->first_difference;
	summary->differences += batch->differences;
	summary->trace_bytes += batch->bytes;
	decode->done_bytes += batch->bytes;

	int counted = report_counts(sink, batch->retired);
	int r = batch->status ?: counted;
	for (size_t i = 0; i < batch->count; i++) {
		if (r)
			transcript_free(batch->transcripts[i]);
		else
			r = delivery_add(&decode->delivery, batch->transcripts[i]);
	}
	return r;
}

static int report_progress(const struct decode *decode)
{
	const struct flow_sink *sink = decode->delivery.sink;
	return sink->progress
		       ? sink->progress(sink->context, decode->done_bytes, splitter_total_bytes(decode->splitter))
		       : 0;
}

/* Decodes all that has been read of the trace. */
static int decode_available(struct decode *decode, bool *ret_past_selection)
{
	int r = splitter_refresh(decode->splitter, plan_is_ordered(&decode->plan));
	while (!r) {
		struct batch *batch;
		while (!*ret_past_selection && (batch = crew_vacancy(decode->crew))) {
			r = fill_batch(decode, batch);
			decode->batched_segments += batch->count;
			if (batch->count)
				crew_submit(decode->crew);
			if (r < 0)
				return r;
			*ret_past_selection = r == FLOW_STOP;
			if (!batch->count)
				break;
		}

		batch = crew_collect(decode->crew);
		if (!batch)
			return delivery_flush(&decode->delivery) ?: report_progress(decode);
		r = deliver_batch(decode, batch) ?: report_progress(decode);
	}
	return r;
}

static int decode_all(struct decode *decode, struct trace *trace, struct spaces *spaces, struct ptbuf_error *error)
{
	bool past_selection = false;
	int r = decode_available(decode, &past_selection);
	while (!r && !past_selection && !trace_is_complete(trace)) {
		r = trace_read_more(trace, error);
		if (r >= 0)
			r = spaces_update(spaces, error);
		if (r >= 0)
			r = decode_available(decode, &past_selection);
	}

	for (struct block_store *store; !r && (store = crew_retire(decode->crew));)
		r = report_counts(decode->delivery.sink, store);
	return r;
}

int flow_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		const struct flow_sink *sink, struct flow_summary *ret_summary, struct ptbuf_error *error)
{
	struct decode decode = { .delivery = { .sink = sink } };
	plan_init(&decode.plan, trace, spaces, options, sink);
	decode.splitter = splitter_new(trace, decode.plan.setup);
	decode.crew = crew_new(&decode.plan, job_count(options->jobs));

	int r = decode.splitter && decode.crew ? decode_all(&decode, trace, spaces, error) : -ENOMEM;
	*ret_summary = decode.delivery.summary;
	crew_free(decode.crew);
	splitter_free(decode.splitter);
	delivery_free(&decode.delivery);
	return r == -ENOMEM ? FAIL_NO_MEMORY(error) : MIN(r, 0);
}
