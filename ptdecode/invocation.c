/* SPDX-License-Identifier: MIT */
#include "ptdecode/invocation.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "ptdecode/output/format.h"
#include "ptdecode/samples/samples.h"
#include "ptdecode/setup_flags.h"

enum {
	PROGRESS_DELAY_NS = 500 * NS_PER_MS,
	PROGRESS_INTERVAL_NS = 100 * NS_PER_MS,
};

static void print_notice(UNUSED void *context, const char *text)
{
	tell_user("%s", text);
}

static int check_sampling(struct invocation *invocation)
{
	struct decoder *decoder = &invocation->decoder;
	const struct format *format = invocation->printer.request->format;
	const char *path = trace_facts(decoder->trace)->path;
	bool is_sampled = decoder_is_sampled(decoder);
	bool previous_was_sampled = TAKE_AND_SET(invocation->previous_was_sampled, is_sampled);
	if (is_sampled && !(format->takes & TAKES_SAMPLES))
		return FAIL(&decoder->error, -ENODATA,
			    "%s%s needs the exact flow, and %s is sampled: use report, stats, profile, folded, "
			    "flamegraph, perfetto or html, or record with --source hw or soft",
			    *format->name == '-' ? "" : "--format ", format->name, path);
	if (decoder->traces_opened > 1 && is_sampled != previous_was_sampled && !format->keeps_traces_apart)
		return FAIL(&decoder->error, -ENODATA,
			    "%s is %s and the trace before it is not, so their counts do not add up: decode them apart",
			    path, is_sampled ? "sampled" : "exact");

	uint64_t left_out = is_sampled ? samples_left_out(decoder->trace) : 0;
	if (left_out)
		tell_user("%s holds several events; only %s is read, which leaves out %s samples", path,
			  samples_event(decoder->trace), format_count(left_out).text);
	return 0;
}

static int set_up_trace(void *context)
{
	struct invocation *invocation = context;
	struct decoder *decoder = &invocation->decoder;
	VEC_FOREACH(flag, &invocation->printer.request->setup_flags) {
		int r = setup_flag_apply(trace_pt_setup(decoder->trace), flag->name, flag->value, &decoder->error);
		if (r < 0)
			return r;
	}
	return check_sampling(invocation);
}

static void schedule_progress(void *context)
{
	struct invocation *invocation = context;
	invocation->progress_due = isatty(STDERR_FILENO) ? clock_ns(CLOCK_MONOTONIC) + PROGRESS_DELAY_NS : UINT64_MAX;
}

static void show_progress(struct invocation *invocation, uint64_t done_bytes, uint64_t total_bytes)
{
	/* A listing that reaches the terminal, perhaps through a pager, shows its own progress. */
	const struct writer *out = &invocation->printer.out;
	if (!total_bytes || clock_ns(CLOCK_MONOTONIC) < invocation->progress_due ||
	    (out->started && lseek(out->fd, 0, SEEK_CUR) < 0))
		return;

	fprintf(stderr, "\rdecoding: %.0f%% of %s\033[K\r", 100.0 * (double)done_bytes / (double)total_bytes,
		format_size(total_bytes).text);
	invocation->progress_shown = true;
	invocation->progress_due = clock_ns(CLOCK_MONOTONIC) + PROGRESS_INTERVAL_NS;
}

static int show_progress_and_flush(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	struct invocation *invocation = context;
	show_progress(invocation, done_bytes, total_bytes);
	return writer_flush(&invocation->printer.out);
}

static void erase_progress(void *context)
{
	struct invocation *invocation = context;
	if (TAKE_AND_SET(invocation->progress_shown, false))
		fputs("\r\033[K", stderr);
}

static int output_failure(void *context)
{
	return ((struct invocation *)context)->printer.out.failure;
}

static int apply_image_flag(struct image_store *store, const struct request_flag *flag, struct ptbuf_error *error)
{
	if (strcmp(flag->name, "elf") == 0)
		return image_store_add_elf(store, flag->value, error);
	if (strcmp(flag->name, "raw") == 0)
		return image_store_add_raw(store, flag->value, error);
	if (strcmp(flag->name, "guest-elf") == 0)
		return image_store_add_guest_elf(store, flag->value, error);
	if (strcmp(flag->name, "guest-raw") == 0)
		return image_store_add_guest_raw(store, flag->value, error);
	if (strcmp(flag->name, "symfs") == 0)
		return image_store_set_symfs(store, flag->value, error);
	return image_store_set_buildid_dir(store, flag->value, error);
}

int invocation_init(struct invocation *invocation, const struct decode_request *request)
{
	*invocation = (struct invocation){ .printer = { .request = request, .decoder = &invocation->decoder } };
	struct decoder_callbacks callbacks = {
		.context = invocation,
		.notice = print_notice,
		.trace_opened = set_up_trace,
		.pass_started = schedule_progress,
		.progress = show_progress_and_flush,
		.pass_ended = erase_progress,
		.delivered = output_failure,
	};
	int r = decoder_init(&invocation->decoder, &request->decode, &callbacks);
	for (size_t i = 0; r >= 0 && i < request->image_flags.count; i++)
		r = apply_image_flag(invocation->decoder.store, &request->image_flags.items[i],
				     &invocation->decoder.error);
	return r;
}

void invocation_free(struct invocation *invocation)
{
	decoder_free(&invocation->decoder);
}

static int write_output(struct printer *printer)
{
	const struct decode_request *request = printer->request;
	const struct format *format = request->format;
	if (format->opens_own_output)
		return format->write(printer);

	int r = writer_open(&printer->out, request->output_path, format->is_listing ? request->last : 0,
			    &printer->decoder->error);
	if (r < 0)
		return r;
	r = format->write(printer);
	int failure = writer_close(&printer->out, r >= 0);
	if (failure < 0)
		return FAIL(&printer->decoder->error, failure, "cannot write %s: %s",
			    request->output_path ?: "standard output", strerror(-failure));
	return r;
}

int invocation_write(struct invocation *invocation)
{
	int r = write_output(&invocation->printer);
	decoder_finish(&invocation->decoder);
	VEC_FOREACH(group, &invocation->decoder.gaps.groups)
		tell_user("%s", gap_group_describe(group).text);
	return r;
}
