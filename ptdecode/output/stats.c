/* SPDX-License-Identifier: MIT */
/* --format stats */
#include <inttypes.h>

#include "base/table.h"
#include "base/units.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/sampled.h"

enum {
	MAX_GAPS_IN_TEXT = 10
};

struct thread_total {
	int32_t pid;
	int32_t tid;
	char *comm;
	uint64_t instructions;
};

struct stats {
	VEC(struct thread_total) threads;
	VEC(uint64_t) instructions; /* by the index of the current trace's threads */
};

static int count_run(void *context, const struct flow_run *run)
{
	struct stats *stats = context;
	uint64_t *instructions = TABLE_AT(&stats->instructions, run->thread->index);
	if (!instructions)
		return -ENOMEM;
	*instructions += run->instructions;
	return 0;
}

static int count_trace(struct job *job, struct stats *stats)
{
	stats->instructions.count = 0;
	int r = job_decode(job, NULL, &(struct flow_sink){ .detail = FLOW_TOTALS, .context = stats, .run = count_run });
	if (r < 0)
		return r;

	for (size_t i = 0; i < stats->instructions.count; i++) {
		if (!stats->instructions.items[i])
			continue;
		const struct trace_thread *thread = trace_thread(job->trace, i);
		struct thread_total total = { thread->pid, thread->tid, NULL, stats->instructions.items[i] };
		if (!VEC_PUSH(&stats->threads, total) || !(VEC_LAST(&stats->threads)->comm = strdup(thread->comm)))
			return -ENOMEM;
	}
	return 0;
}

static void write_json(struct job *job, const struct stats *stats)
{
	const struct flow_summary *totals = &job->totals;
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	sampled_to_json(job, document);
	json_set_count(document, job_unit(job), totals->instructions);
	json_set_count(document, "trace_bytes", totals->trace_bytes);
	json_set_count(document, "segments", totals->segments);
	json_set_count(document, "libipt_segments", totals->libipt_segments);
	json_set_count(document, "first_time", totals->first_time);
	json_set_count(document, "last_time", totals->last_time);

	struct json_object *threads = json_set_array(document, "threads");
	VEC_FOREACH(thread, &stats->threads) {
		struct json_object *item = json_append_object(threads);
		json_set_id(item, "pid", thread->pid);
		json_set_id(item, "tid", thread->tid);
		json_set_text(item, "comm", thread->comm);
		json_set_count(item, job_unit(job), thread->instructions);
	}
	gap_log_to_json(&job->gaps, document);
	json_write(&job->out, document);
}

static void write_text(struct job *job, const struct stats *stats)
{
	struct writer *out = &job->out;
	const struct flow_summary *totals = &job->totals;
	writer_printf(out, "%-13s %s\n", job_unit(job), format_count(totals->instructions).text);
	if (!job_is_sampled(job)) {
		writer_printf(out, "trace         %s\n", format_size(totals->trace_bytes).text);
		writer_printf(out, "segments      %s (%s decoded by libipt)\n", format_count(totals->segments).text,
			      format_count(totals->libipt_segments).text);
	}
	if (totals->last_time)
		writer_printf(out, "time          %s, from %s to %s\n",
			      format_duration(totals->last_time - totals->first_time).text,
			      format_time(totals->first_time).text, format_time(totals->last_time).text);

	writer_printf(out, "gaps          %s\n", format_count(job->gaps.count).text);
	for (size_t i = 0; i < MIN(job->gaps.listed.count, MAX_GAPS_IN_TEXT); i++)
		writer_printf(out, "  %s\n", gap_describe(&job->gaps.listed.items[i]).text);
	if (job->gaps.count > MAX_GAPS_IN_TEXT)
		writer_printf(out, "  and %s more\n", format_count(job->gaps.count - MAX_GAPS_IN_TEXT).text);

	writer_printf(out, "threads       %s\n", format_count(stats->threads.count).text);
	VEC_FOREACH(thread, &stats->threads)
		if (thread->tid >= 0)
			writer_printf(out, "  pid %-7d tid %-7d %15s  %s\n", thread->pid, thread->tid,
				      format_count(thread->instructions).text, thread->comm);
}

static void stats_free(struct stats *stats)
{
	VEC_FOREACH(thread, &stats->threads)
		free(thread->comm);
	VEC_FREE(&stats->threads);
	VEC_FREE(&stats->instructions);
}

int write_stats(struct job *job)
{
	AUTO(stats_free) struct stats stats = { 0 };
	int r;
	while ((r = job_next_trace(job)) > 0 && (r = count_trace(job, &stats)) >= 0)
		continue;
	if (r < 0)
		return r;
	(job->request->json ? write_json : write_text)(job, &stats);
	return 0;
}
