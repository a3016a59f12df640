/* SPDX-License-Identifier: MIT */
/* --format stats: the totals, the gaps, and how much each thread ran. */
#include <inttypes.h>

#include "base/table.h"
#include "base/units.h"
#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/format.h"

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

static int count_trace(struct decoder *decoder, struct stats *stats)
{
	stats->instructions.count = 0;
	int r = decoder_decode(decoder, NULL,
			       &(struct flow_sink){ .detail = FLOW_TOTALS, .context = stats, .run = count_run });
	if (r < 0)
		return r;

	for (size_t i = 0; i < stats->instructions.count; i++) {
		if (!stats->instructions.items[i])
			continue;
		const struct trace_thread *thread = trace_thread(decoder->trace, i);
		struct thread_total total = { thread->pid, thread->tid, NULL, stats->instructions.items[i] };
		if (!VEC_PUSH(&stats->threads, total) || !(VEC_LAST(&stats->threads)->comm = strdup(thread->comm)))
			return -ENOMEM;
	}
	return 0;
}

static void write_json(struct printer *printer, const struct stats *stats)
{
	struct decoder *decoder = printer->decoder;
	const struct flow_summary *totals = &decoder->totals;
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	sampled_to_json(decoder, document);
	put_number(document, count_unit(decoder), totals->instructions);
	put_number(document, "trace_bytes", totals->trace_bytes);
	put_number(document, "segments", totals->segments);
	put_number(document, "libipt_segments", totals->libipt_segments);
	put_number(document, "first_time", totals->first_time);
	put_number(document, "last_time", totals->last_time);

	struct json_object *threads = put_list(document, "threads");
	VEC_FOREACH(thread, &stats->threads) {
		struct json_object *item = list_append_object(threads);
		json_set_id(item, "pid", thread->pid);
		json_set_id(item, "tid", thread->tid);
		put_text_or_null(item, "comm", thread->comm);
		put_number(item, count_unit(decoder), thread->instructions);
	}
	gap_log_to_json(&decoder->gaps, document);
	json_write(&printer->out, document);
}

static void write_text(struct printer *printer, const struct stats *stats)
{
	struct decoder *decoder = printer->decoder;
	struct writer *out = &printer->out;
	const struct flow_summary *totals = &decoder->totals;
	writer_printf(out, "%-13s %s\n", count_unit(decoder), format_count(totals->instructions).text);
	if (!decoder_is_sampled(decoder)) {
		writer_printf(out, "trace         %s\n", format_size(totals->trace_bytes).text);
		writer_printf(out, "segments      %s (%s decoded by libipt)\n", format_count(totals->segments).text,
			      format_count(totals->libipt_segments).text);
	}
	if (totals->last_time)
		writer_printf(out, "time          %s, from %s to %s\n",
			      format_duration(totals->last_time - totals->first_time).text,
			      format_time(totals->first_time).text, format_time(totals->last_time).text);

	writer_printf(out, "gaps          %s\n", format_count(decoder->gaps.count).text);
	for (size_t i = 0; i < MIN(decoder->gaps.listed.count, MAX_GAPS_IN_TEXT); i++)
		writer_printf(out, "  %s\n", gap_describe(&decoder->gaps.listed.items[i]).text);
	if (decoder->gaps.count > MAX_GAPS_IN_TEXT)
		writer_printf(out, "  and %s more\n", format_count(decoder->gaps.count - MAX_GAPS_IN_TEXT).text);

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

int write_stats(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(stats_free) struct stats stats = { 0 };
	int r;
	while ((r = decoder_next_trace(decoder)) > 0 && (r = count_trace(decoder, &stats)) >= 0)
		continue;
	if (r < 0)
		return r;
	(printer->request->json ? write_json : write_text)(printer, &stats);
	return 0;
}
