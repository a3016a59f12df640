/* SPDX-License-Identifier: MIT */
/* flow_decode(): the splitter's segments go to the thread pool in batches, and their results on to the sink. */
#include "ptdecode/flow/flow.h"

#include <sched.h>

#include "base/error.h"
#include "ptdecode/flow/driver/cache.h"
#include "ptdecode/flow/driver/delivery.h"
#include "ptdecode/flow/driver/pool.h"
#include "ptdecode/flow/fast/fast.h"
#include "ptdecode/flow/packet/splitter.h"

enum {
	/* Each job warms caches of its own, so more than this rarely pay unless asked for. */
	MAX_DEFAULT_JOBS = 8,
	MAX_JOBS = 256,
	FEW_SEGMENTS = 8,
	ORDERED_BATCHES_PER_JOB = 2,
	STARTING_SEGMENTS = 4 * FAST_ENGINE_LANES,
};

struct decode_driver {
	struct plan plan;
	struct splitter *splitter;
	struct worker_pool *pool;
	struct delivery delivery;
	const struct kept_results *kept; /* by an earlier pass, or NULL */
	uint64_t done_bytes;
	uint64_t batched_segments;
	uint64_t listed_segments; /* how many have been taken from the cache */
	bool notes_segments;      /* in the cache, for later passes */
	bool is_past_selection;
	unsigned jobs;
};

const char *flow_gap_cause_name(enum flow_gap_cause cause)
{
	static const char *const names[FLOW_GAP_CAUSES] = {
		[FLOW_GAP_OVERFLOW] = "overflow",
		[FLOW_GAP_RING_FULL] = "ring-full",
		[FLOW_GAP_TRACING_OFF] = "tracing-off",
		[FLOW_GAP_PARTIAL] = "partial",
		[FLOW_GAP_SLOW_READER] = "slow-reader",
		[FLOW_GAP_NO_RING] = "no-ring",
		[FLOW_GAP_OTHER_CPU] = "other-cpu",
		[FLOW_GAP_DAMAGE] = "damage",
		[FLOW_GAP_TRUNCATED] = "truncated",
		[FLOW_GAP_MISSING_CODE] = "missing-code",
		[FLOW_GAP_UNKNOWN_INSTRUCTION] = "unknown-instruction",
		[FLOW_GAP_BAD_TRACE] = "bad-trace",
	};
	return names[cause];
}

unsigned flow_job_count(const struct flow_options *options)
{
	if (options->jobs)
		return MIN(options->jobs, MAX_JOBS);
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
	return segment->time > options->to_time || (options->segment_count && !options->segments &&
						    segment->index >= options->first_segment + options->segment_count);
}

/*
 * Ordered results are best delivered while still in the CPU's cache, so their batches have about one segment for each
 * lane. The first batches are smaller still, in case the sink stops the decode early.
 */
static bool is_full(const struct decode_driver *driver, const struct segment_batch *batch)
{
	bool is_ordered = plan_is_ordered(&driver->plan);
	uint64_t enough = is_ordered ? 128 * KIB : driver->jobs > 1 ? 4 * MIB : 8 * MIB;
	bool starts_small = is_ordered || driver->delivery.sink->stops_soon;
	size_t most = starts_small ? MIN(driver->batched_segments + 1, MAX_BATCH_SEGMENTS / 4) : MAX_BATCH_SEGMENTS;
	return batch->count == most || batch->bytes >= (is_ordered ? 16 : 8) * enough ||
	       (batch->bytes >= enough && batch->count >= 2 * FAST_ENGINE_LANES);
}

/* As splitter_next(). */
static int next_segment(struct decode_driver *driver, struct segment *ret)
{
	const struct flow_options *options = &driver->plan.options;
	struct flow_cache *cache = options->cache;
	if (!cache || !cache->has_all_segments || driver->notes_segments) {
		int r = splitter_next(driver->splitter, ret);
		if (driver->notes_segments && r >= 0)
			cache_note_segment(cache, r ? ret : NULL);
		return r;
	}

	uint64_t index = driver->listed_segments;
	if (options->segments)
		index = index < options->segment_count ? options->segments[index] : UINT64_MAX;
	if (index >= cache->segments.count)
		return 0;
	driver->listed_segments++;
	*ret = cache->segments.items[index];
	ret->copy = NULL;
	return 1;
}

static int add_segments(struct decode_driver *driver, struct segment_batch *batch)
{
	const struct flow_options *options = &driver->plan.options;
	while (!driver->is_past_selection && !is_full(driver, batch)) {
		struct segment segment;
		int r = next_segment(driver, &segment);
		if (r <= 0)
			return r;

		AUTO(freep) uint8_t *copy = segment.copy;
		driver->is_past_selection = is_past_selection(options, &segment);
		if (driver->is_past_selection)
			return 0;
		if (!is_selected(options, &segment)) {
			driver->done_bytes += segment.size;
			continue;
		}

		struct segment_result *result = delivery_blank(&driver->delivery);
		if (!result)
			return -ENOMEM;
		result->segment = segment;
		result->segment.copy = TAKE(copy);
		const struct flow_call_filter *filter = driver->delivery.sink->call_filter;
		result->call_filter = filter ? *filter : (struct flow_call_filter){ 0 };
		batch->results[batch->count++] = result;
		batch->bytes += segment.provisional ? 0 : segment.size;
		if (driver->kept && !kept_restore(driver->kept, &driver->plan, result))
			return -ENOMEM;
	}
	return 0;
}

static int fill_batch(void *context, struct segment_batch *batch, size_t under_way)
{
	struct decode_driver *driver = context;
	/* Until it is clear that the sink wants more, no other job is worth starting. */
	if (under_way && driver->delivery.sink->stops_soon && driver->batched_segments < FEW_SEGMENTS)
		return 0;
	/* Ordered results are large, so few should wait. But the first batches are small, and one waits for symbols. */
	if (plan_is_ordered(&driver->plan) && under_way >= ORDERED_BATCHES_PER_JOB * driver->jobs &&
	    driver->batched_segments >= STARTING_SEGMENTS)
		return 0;
	int r = add_segments(driver, batch);
	driver->batched_segments += batch->count;
	return r;
}

static int report_counts(const struct decode_driver *driver, struct block_store *store)
{
	int r = store && plan_wants_counts(&driver->plan) ? block_store_report_counts(store, driver->delivery.sink) : 0;
	block_store_unref(store);
	return r;
}

static int deliver_results(struct decode_driver *driver, struct segment_batch *batch)
{
	struct flow_summary *summary = &driver->delivery.summary;
	if (batch->differences && !summary->differences)
		summary->first_difference = batch->first_difference;
	summary->differences += batch->differences;
	summary->trace_bytes += batch->bytes;
	driver->done_bytes += batch->bytes;

	int r = batch->status;
	for (size_t i = 0; i < batch->count; i++) {
		if (r)
			result_free(batch->results[i]);
		else
			r = delivery_add(&driver->delivery, batch->results[i]);
	}

	struct flow_cache *cache = driver->plan.options.cache;
	if (cache && batch->counted_blocks)
		kept_drop_store(&cache->kept, batch->counted_blocks);
	if (!r)
		return report_counts(driver, batch->counted_blocks);
	block_store_unref(batch->counted_blocks);
	return r;
}

static int report_progress(const struct decode_driver *driver)
{
	const struct flow_sink *sink = driver->delivery.sink;
	return sink->progress
		       ? sink->progress(sink->context, driver->done_bytes, splitter_total_bytes(driver->splitter))
		       : 0;
}

static int deliver_batch(void *driver, struct segment_batch *batch)
{
	return deliver_results(driver, batch) ?: report_progress(driver);
}

/* Decodes all that has been read of the trace. */
static int decode_available(struct decode_driver *driver)
{
	const struct flow_options *options = &driver->plan.options;
	int r = options->segments ? cache_index_segments(options->cache, &driver->plan)
				  : splitter_refresh(driver->splitter, plan_is_ordered(&driver->plan));
	if (!r)
		r = pool_run(driver->pool, &(struct pool_callbacks){ driver, fill_batch, deliver_batch });
	return r ?: delivery_flush(&driver->delivery) ?: report_progress(driver);
}

static int decode_all(struct decode_driver *driver, struct trace *trace, struct spaces *spaces,
		      struct ptbuf_error *error)
{
	int r = decode_available(driver);
	while (!r && !driver->is_past_selection && !trace_is_complete(trace)) {
		r = trace_read_more(trace, error);
		if (r >= 0)
			r = spaces_update(spaces, error);
		if (r >= 0)
			r = decode_available(driver);
	}

	bool stays_warm = driver->plan.options.cache && !plan_wants_counts(&driver->plan);
	for (struct block_store *store; !r && !stays_warm && (store = pool_take_blocks(driver->pool));)
		r = report_counts(driver, store);
	return r;
}

int flow_decode(struct trace *trace, struct spaces *spaces, const struct flow_options *options,
		const struct flow_sink *sink, struct flow_summary *ret_summary, struct ptbuf_error *error)
{
	struct decode_driver driver = { .delivery = { .sink = sink, .plan = &driver.plan } };
	plan_init(&driver.plan, trace, spaces, options, sink);
	driver.splitter = splitter_new(trace, driver.plan.setup);
	if (options->cache && sink->keep_filter)
		driver.delivery.kept = cache_start_keeping(options->cache, &driver.plan);
	else if (options->cache && !driver.plan.counts_with_calls)
		driver.kept = cache_kept_for(options->cache, &driver.plan);
	driver.jobs = flow_job_count(options);
	driver.notes_segments =
		options->cache && !options->cache->has_all_segments && !options->segments && trace_is_complete(trace);

	/* One look at a range of segments is not worth the warm engines that it might displace. */
	bool shares_pool = options->cache && (options->segments || !options->segment_count);
	driver.pool = shares_pool ? cache_take_pool(options->cache, &driver.plan, driver.jobs)
				  : pool_new(&driver.plan, driver.jobs);

	int r = driver.splitter && driver.pool ? decode_all(&driver, trace, spaces, error) : -ENOMEM;
	*ret_summary = driver.delivery.summary;
	/* A ring in which nothing ran still has a time, and no history leads up to that. */
	ret_summary->first_time = ret_summary->first_time ?: ret_summary->last_time;
	ret_summary->stopped = r == FLOW_STOP;
	if (shares_pool && r == 0)
		options->cache->pool = TAKE(driver.pool);
	pool_free(driver.pool);
	splitter_free(driver.splitter);
	delivery_free(&driver.delivery);
	return r == -ENOMEM ? FAIL_NO_MEMORY(error) : MIN(r, 0);
}
