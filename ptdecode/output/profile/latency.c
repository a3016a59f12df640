/* SPDX-License-Identifier: MIT */
/* --format latency */
#include "ptdecode/analysis/profile/latency.h"
#include "base/text.h"
#include "ptdecode/output/profile/formats.h"

enum {
	BAR_WIDTH = 50
};

static void write_json(struct printer *printer, const struct latency *latency)
{
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	put_flag(document, "slowed", latency->slowed);
	put_flag(document, "coarse", latency->coarse);
	struct json_object *functions = put_list(document, "functions");
	VEC_FOREACH(row, &latency->rows) {
		struct json_object *item = list_append_object(functions);
		put_text_or_null(item, "name", function_name(row->function));
		put_text_or_null(item, "image", image_path(row->function->image));
		put_number(item, "calls", row->calls);
		put_number(item, "timed_calls", row->timed_calls);
		put_number(item, "instructions", row->instructions);
		put_number(item, "total_ns", row->total_ns);
		put_number(item, "min_ns", row->min_ns);
		put_number(item, "p50_ns", latency_percentile(row, 50));
		put_number(item, "p99_ns", latency_percentile(row, 99));
		put_number(item, "max_ns", row->max_ns);
		put_number(item, "worst_time", row->worst_time);
		json_set_id(item, "worst_tid", row->worst_tid);
	}
	gap_log_to_json(&printer->decoder->gaps, document);
	json_write(&printer->out, document);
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

static void write_table(struct printer *printer, const struct latency *latency)
{
	struct writer *out = &printer->out;
	if (latency->slowed)
		writer_text(out, "Times are those of a run slowed by recording.\n");
	writer_printf(out, "%12s %9s %9s %9s %9s  %17s %8s  %s\n", "calls", "total", "p50", "p99", "max",
		      "worst call at", "tid", "function");
	VEC_FOREACH(row, &latency->rows)
		writer_printf(out, "%12s %9s %9s %9s %9s  %17s %8d  %s\n", format_count(row->timed_calls).text,
			      format_duration(row->total_ns).text, format_duration(latency_percentile(row, 50)).text,
			      format_duration(latency_percentile(row, 99)).text, format_duration(row->max_ns).text,
			      format_time(row->worst_time).text, row->worst_tid, function_name(row->function));

	const char *chosen = printer->decoder->options->calls.function;
	VEC_FOREACH(row, &latency->rows)
		if (chosen && function_has_name(row->function, chosen))
			write_histogram(out, row);
}

int write_latency(struct printer *printer)
{
	AUTO(latency_free) struct latency latency = { 0 };
	int r = latency_measure(&latency, printer->decoder);
	if (r < 0)
		return r;

	(printer->request->json ? write_json : write_table)(printer, &latency);
	if (latency.coarse)
		tell_user(COARSE_TIME_WARNING);
	return 0;
}
