/* SPDX-License-Identifier: MIT */
#include "ptdecode/decoder/decoder.h"

#include <stdarg.h>

#include "base/units.h"
#include "ptdecode/input/setup.h"
#include "ptdecode/place/place.h"
#include "ptdecode/samples/samples.h"

/* Stands between the engine and the caller's sink. */
struct decoder_pass {
	struct decoder *decoder;
	const struct flow_sink *sink;
	bool is_main;        /* so its gaps are logged */
	struct flow_run run; /* the latest */
	bool has_run;
	bool fills_index;
};

int decoder_init(struct decoder *decoder, const struct decoder_options *options,
		 const struct decoder_callbacks *callbacks)
{
	*decoder = (struct decoder){ .options = options, .callbacks = *callbacks };
	return image_store_new(&decoder->store, &decoder->error);
}

void decoder_notify(const struct decoder *decoder, const char *format, ...)
{
	if (!decoder->callbacks.notice)
		return;

	char *text;
	va_list arguments;
	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	decoder->callbacks.notice(decoder->callbacks.context, length < 0 ? strerror(ENOMEM) : text);
	if (length >= 0)
		free(text);
}

static void notify_of_images(struct decoder *decoder)
{
	for (const char *note; decoder->store && (note = image_store_next_note(decoder->store));)
		decoder_notify(decoder, "%s", note);
}

static void notify_of_warnings(struct decoder *decoder)
{
	const struct trace_facts *facts = trace_facts(decoder->trace);
	while (decoder->warnings_given < facts->warnings.count)
		decoder_notify(decoder, "%s", facts->warnings.items[decoder->warnings_given++]);
}

void decoder_give_notices(struct decoder *decoder)
{
	notify_of_images(decoder);
	notify_of_warnings(decoder);
}

static void close_trace(struct decoder *decoder)
{
	run_index_free(&decoder->index);
	go_history_free(TAKE(decoder->go_history));
	decoder->looked_for_go = false;
	if (decoder->spaces)
		spaces_free(TAKE(decoder->spaces));
	if (!decoder->trace)
		return;

	notify_of_warnings(decoder);
	decoder->warnings_given = 0;
	decoder->damaged |= trace_facts(decoder->trace)->damaged;
	trace_close(TAKE(decoder->trace));
}

void decoder_free(struct decoder *decoder)
{
	close_trace(decoder);
	gap_log_free(&decoder->gaps);
	image_store_freep(&decoder->store);
}

int decoder_next_trace(struct decoder *decoder)
{
	const struct decoder_options *options = decoder->options;
	if (decoder->traces_opened == options->inputs.count)
		return 0;
	close_trace(decoder);

	const struct decoder_input *input = &options->inputs.items[decoder->traces_opened++];
	int r = input->raw ? trace_open_raw(input->path, &decoder->trace, &decoder->error)
			   : trace_open(input->path, flow_job_count(&options->flow), &decoder->trace, &decoder->error);
	if (r >= 0 && decoder->callbacks.trace_opened)
		r = decoder->callbacks.trace_opened(decoder->callbacks.context);
	if (r >= 0)
		r = spaces_new(decoder->store, decoder->trace, &decoder->spaces, &decoder->error);
	if (r >= 0)
		r = place_files(decoder->spaces, decoder->trace, &decoder->error);
	notify_of_images(decoder);
	if (r >= 0 && (options->flow.from_time || options->flow.to_time))
		r = decoder_need_time(decoder, "--time");
	if (r >= 0 && options->calls.min_ns)
		r = decoder_need_time(decoder, "--min-duration");
	return r < 0 ? r : 1;
}

int decoder_need_time(struct decoder *decoder, const char *purpose)
{
	if (trace_pt_setup(decoder->trace)->has_time)
		return 0;
	return FAIL(&decoder->error, -ENODATA, "%s needs times, and %s has none: record with -e intel_pt/cyc/u",
		    purpose, trace_facts(decoder->trace)->path);
}

bool decoder_has_fine_time(const struct decoder *decoder)
{
	const struct trace_pt_setup *setup = trace_pt_setup(decoder->trace);
	return setup->has_time && (setup->has_mtc || setup->has_cyc || decoder_is_sampled(decoder));
}

static int forward_progress(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	struct decoder_pass *pass = context;
	int r = pass->sink->progress ? pass->sink->progress(pass->sink->context, done_bytes, total_bytes) : 0;
	const struct decoder_callbacks *callbacks = &pass->decoder->callbacks;
	return r || !callbacks->progress ? r : callbacks->progress(callbacks->context, done_bytes, total_bytes);
}

static int forward_run(void *context, const struct flow_run *run)
{
	struct decoder_pass *pass = context;
	pass->run = *run;
	pass->has_run = true;
	if (pass->fills_index && run_index_add(&pass->decoder->index, run) < 0)
		return -ENOMEM;
	return pass->sink->run ? pass->sink->run(pass->sink->context, run) : 0;
}

static int forward_event(void *context, const struct flow_event *event)
{
	struct decoder_pass *pass = context;
	if (event->type == FLOW_EVENT_GAP && pass->is_main) {
		struct gap_record record = gap_record_of(&pass->run, event);
		int r = gap_log_add(&pass->decoder->gaps, &record);
		if (r < 0)
			return r;
	}
	return pass->sink->event ? pass->sink->event(pass->sink->context, event) : 0;
}

static int after_delivery(const struct decoder *decoder)
{
	return decoder->callbacks.delivered ? decoder->callbacks.delivered(decoder->callbacks.context) : 0;
}

static int forward_transfers(void *context, const struct flow_transfer *transfers, size_t count)
{
	struct decoder_pass *pass = context;
	return pass->sink->transfers(pass->sink->context, transfers, count) ?: after_delivery(pass->decoder);
}

static int forward_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct decoder_pass *pass = context;
	return pass->sink->blocks(pass->sink->context, blocks, count) ?: after_delivery(pass->decoder);
}

static int forward_count(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	struct decoder_pass *pass = context;
	return pass->sink->count(pass->sink->context, block, executed, taken);
}

static int forward_target(void *context, const struct flow_block *block, uint64_t to, uint64_t count)
{
	struct decoder_pass *pass = context;
	return pass->sink->target(pass->sink->context, block, to, count);
}

static int make_pass(struct decoder_pass *pass, const struct flow_options *options, struct flow_summary *ret_summary)
{
	struct decoder *decoder = pass->decoder;
	struct flow_sink sink = *pass->sink;
	sink.context = pass;
	sink.run = forward_run;
	sink.event = forward_event;
	sink.progress = forward_progress;
	sink.transfers = sink.transfers ? forward_transfers : NULL;
	sink.blocks = sink.blocks ? forward_blocks : NULL;
	sink.count = sink.count ? forward_count : NULL;
	sink.target = sink.target ? forward_target : NULL;

	const struct decoder_callbacks *callbacks = &decoder->callbacks;
	pass->fills_index = run_index_begin(decoder, options, &sink);
	if (callbacks->pass_started)
		callbacks->pass_started(callbacks->context);
	int r = (decoder_is_sampled(decoder) ? samples_decode : flow_decode)(decoder->trace, decoder->spaces, options,
									     &sink, ret_summary, &decoder->error);
	decoder->index.is_whole |= pass->fills_index && r == 0 && !ret_summary->stopped;
	if (callbacks->pass_ended)
		callbacks->pass_ended(callbacks->context);
	return MIN(r, 0);
}

static void add_to_totals(struct flow_summary *totals, const struct flow_summary *summary)
{
	totals->instructions += summary->instructions;
	totals->trace_bytes += summary->trace_bytes;
	totals->segments += summary->segments;
	totals->libipt_segments += summary->libipt_segments;
	totals->gaps += summary->gaps;
	if (summary->first_time && (!totals->first_time || summary->first_time < totals->first_time))
		totals->first_time = summary->first_time;
	totals->last_time = MAX(totals->last_time, summary->last_time);
	if (!totals->differences)
		totals->first_difference = summary->first_difference;
	totals->differences += summary->differences;
}

static bool trace_has_thread(const struct trace *trace, int32_t tid)
{
	for (size_t i = 0; i < trace_thread_count(trace); i++)
		if (trace_thread(trace, i)->tid == tid)
			return true;
	return false;
}

static void notify_of_doubts(const struct decoder *decoder, const char *path)
{
	uint64_t returns = decoder->summary.disputed_returns;
	if (returns && decoder->options->flow.verify)
		decoder_notify(decoder,
			       "%s has %s compressed return%s that libipt cannot confirm: after an uncompressed "
			       "return, ptdecode follows perf's rule, and libipt's differs",
			       path, format_count(returns).text, returns == 1 ? "" : "s");
	if (decoder->summary.clock_resets)
		decoder_notify(decoder,
			       "time goes back in %s, as after a suspend: later times and threads may be wrong", path);
}

int decoder_decode(struct decoder *decoder, const struct flow_options *options, const struct flow_sink *sink)
{
	struct decoder_pass pass = { .decoder = decoder, .sink = sink, .is_main = true };
	decoder->summary = (struct flow_summary){ 0 };
	int r = make_pass(&pass, options ?: &decoder->options->flow, &decoder->summary);
	if (r < 0)
		return r;
	add_to_totals(&decoder->totals, &decoder->summary);

	const struct flow_options *asked = &decoder->options->flow;
	const char *path = trace_facts(decoder->trace)->path;
	notify_of_doubts(decoder, path);
	if (asked->tid && decoder->options->inputs.count == 1 && !trace_has_thread(decoder->trace, asked->tid))
		return FAIL(&decoder->error, -ESRCH, "%s has no thread %d: --format stats lists its threads", path,
			    asked->tid);
	if ((asked->from_time || asked->to_time) && (!pass.has_run || decoder->summary.last_time < asked->from_time))
		decoder_notify(decoder,
			       "nothing in %s ran within --time: --format stats gives its first and last times", path);
	return 0;
}

int decoder_extra_pass(struct decoder *decoder, const struct flow_options *options, const struct flow_sink *sink)
{
	struct flow_options unverified = options ? *options : decoder->options->flow;
	unverified.verify = false;
	struct flow_summary ignored = { 0 };
	return make_pass(&(struct decoder_pass){ .decoder = decoder, .sink = sink }, &unverified, &ignored);
}

void decoder_finish(struct decoder *decoder)
{
	notify_of_images(decoder);
	close_trace(decoder);
}
