/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/job.h"

#include <time.h>

#include "base/text.h"
#include "base/units.h"
#include "ptdecode/input/setup.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/sampled.h"
#include "ptdecode/place/place.h"
#include "ptdecode/samples/samples.h"

enum {
	PROGRESS_DELAY_NS = 500 * NS_PER_MS,
	PROGRESS_INTERVAL_NS = 100 * NS_PER_MS,
};

/* Stands between the decoder and a format's sink. */
struct pass {
	struct job *job;
	const struct flow_sink *sink;
	bool for_the_record;
	struct flow_run run;
	bool has_run;
	uint64_t progress_due; /* UINT64_MAX when progress is not wanted */
	bool progress_shown;
};

static int apply_image_flag(struct job *job, const struct request_flag *flag)
{
	if (strcmp(flag->name, "elf") == 0)
		return image_store_add_elf(job->store, flag->value, &job->error);
	if (strcmp(flag->name, "raw") == 0)
		return image_store_add_raw(job->store, flag->value, &job->error);
	if (strcmp(flag->name, "guest-elf") == 0)
		return image_store_add_guest_elf(job->store, flag->value, &job->error);
	if (strcmp(flag->name, "guest-raw") == 0)
		return image_store_add_guest_raw(job->store, flag->value, &job->error);
	if (strcmp(flag->name, "symfs") == 0)
		return image_store_set_symfs(job->store, flag->value, &job->error);
	return image_store_set_buildid_dir(job->store, flag->value, &job->error);
}

int job_init(struct job *job, const struct request *request)
{
	*job = (struct job){ .request = request };
	int r = image_store_new(&job->store, &job->error);
	for (size_t i = 0; r >= 0 && i < request->image_flags.count; i++)
		r = apply_image_flag(job, &request->image_flags.items[i]);
	return r;
}

static void tell_notes(struct job *job)
{
	for (const char *note; job->store && (note = image_store_next_note(job->store));)
		tell_user("%s", note);
}

static void close_trace(struct job *job)
{
	if (job->spaces)
		spaces_free(TAKE(job->spaces));
	if (!job->trace)
		return;

	const struct trace_facts *facts = trace_facts(job->trace);
	VEC_FOREACH(warning, &facts->warnings)
		tell_user("%s", *warning);
	job->damaged |= facts->damaged;
	trace_close(TAKE(job->trace));
}

void job_free(struct job *job)
{
	close_trace(job);
	gap_log_free(&job->gaps);
	image_store_freep(&job->store);
}

static int check_sampling(struct job *job, bool follows_sampled)
{
	const struct format *format = job->request->format;
	const char *path = trace_facts(job->trace)->path;
	bool is_sampled = job_is_sampled(job);
	if (is_sampled && !(format->takes & TAKES_SAMPLES))
		return FAIL(&job->error, -ENODATA,
			    "%s%s needs the exact flow, and %s is sampled: use report, stats, profile, folded, "
			    "flamegraph, perfetto or html, or record with --source hw or soft",
			    *format->name == '-' ? "" : "--format ", format->name, path);
	if (job->traces_opened > 1 && is_sampled != follows_sampled && format->write != write_report)
		return FAIL(&job->error, -ENODATA,
			    "%s is %s and the trace before it is not, so their counts do not add up: decode them apart",
			    path, is_sampled ? "sampled" : "exact");

	uint64_t left_out = is_sampled ? samples_left_out(job->trace) : 0;
	if (left_out)
		tell_user("%s holds several events; only %s is read, which leaves out %s samples", path,
			  samples_event(job->trace), format_count(left_out).text);
	return 0;
}

int job_next_trace(struct job *job)
{
	const struct request *request = job->request;
	if (job->traces_opened == request->inputs.count)
		return 0;
	bool follows_sampled = job_is_sampled(job);
	close_trace(job);

	const struct request_input *input = &request->inputs.items[job->traces_opened++];
	int r = (input->raw ? trace_open_raw : trace_open)(input->path, &job->trace, &job->error);
	for (size_t i = 0; r >= 0 && i < request->setup_flags.count; i++) {
		const struct request_flag *flag = &request->setup_flags.items[i];
		r = trace_pt_setup_apply(trace_pt_setup(job->trace), flag->name, flag->value, &job->error);
	}
	if (r >= 0)
		r = check_sampling(job, follows_sampled);
	if (r >= 0)
		r = spaces_new(job->store, job->trace, &job->spaces, &job->error);
	if (r >= 0)
		r = place_files(job->spaces, job->trace, &job->error);
	tell_notes(job);
	if (r >= 0 && (request->flow.from_time || request->flow.to_time))
		r = job_need_time(job, "--time");
	if (r >= 0 && request->calls.min_ns)
		r = job_need_time(job, "--min-duration");
	return r < 0 ? r : 1;
}

int job_need_time(struct job *job, const char *purpose)
{
	if (trace_pt_setup(job->trace)->has_time)
		return 0;
	return FAIL(&job->error, -ENODATA, "%s needs times, and %s has none: record with -e intel_pt/cyc/u", purpose,
		    trace_facts(job->trace)->path);
}

bool job_has_fine_time(const struct job *job)
{
	const struct trace_pt_setup *setup = trace_pt_setup(job->trace);
	return setup->has_time && (setup->has_mtc || setup->has_cyc || job_is_sampled(job));
}

static uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static void erase_progress(struct pass *pass)
{
	if (TAKE_AND_SET(pass->progress_shown, false))
		fputs("\r\033[K", stderr);
}

static void show_progress(struct pass *pass, uint64_t done_bytes, uint64_t total_bytes)
{
	/* A listing that reaches the terminal, perhaps through a pager, shows its own progress. */
	const struct writer *out = &pass->job->out;
	if (!total_bytes || now() < pass->progress_due || (out->started && lseek(out->fd, 0, SEEK_CUR) < 0))
		return;

	fprintf(stderr, "\rdecoding: %.0f%% of %s\033[K\r", 100.0 * (double)done_bytes / (double)total_bytes,
		format_size(total_bytes).text);
	pass->progress_shown = true;
	pass->progress_due = now() + PROGRESS_INTERVAL_NS;
}

static int pass_progress(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	struct pass *pass = context;
	int r = pass->sink->progress ? pass->sink->progress(pass->sink->context, done_bytes, total_bytes) : 0;
	show_progress(pass, done_bytes, total_bytes);
	return r ?: writer_flush(&pass->job->out);
}

static int pass_run(void *context, const struct flow_run *run)
{
	struct pass *pass = context;
	pass->run = *run;
	pass->has_run = true;
	return pass->sink->run ? pass->sink->run(pass->sink->context, run) : 0;
}

static int pass_event(void *context, const struct flow_event *event)
{
	struct pass *pass = context;
	if (event->type == FLOW_EVENT_GAP && pass->for_the_record) {
		struct gap_record record = gap_record_of(&pass->run, event);
		int r = gap_log_add(&pass->job->gaps, &record);
		if (r < 0)
			return r;
	}
	return pass->sink->event ? pass->sink->event(pass->sink->context, event) : 0;
}

static int pass_hops(void *context, const struct flow_hop *hops, size_t count)
{
	struct pass *pass = context;
	return pass->sink->hops(pass->sink->context, hops, count) ?: pass->job->out.failure;
}

static int pass_blocks(void *context, struct flow_block *const *blocks, size_t count)
{
	struct pass *pass = context;
	return pass->sink->blocks(pass->sink->context, blocks, count) ?: pass->job->out.failure;
}

static int pass_count(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	struct pass *pass = context;
	return pass->sink->count(pass->sink->context, block, executed, taken);
}

static int run_pass(struct pass *pass, const struct flow_options *options, struct flow_summary *ret_summary)
{
	struct job *job = pass->job;
	struct flow_sink sink = *pass->sink;
	sink.context = pass;
	sink.run = pass_run;
	sink.event = pass_event;
	sink.progress = pass_progress;
	sink.hops = sink.hops ? pass_hops : NULL;
	sink.blocks = sink.blocks ? pass_blocks : NULL;
	sink.count = sink.count ? pass_count : NULL;

	pass->progress_due = isatty(STDERR_FILENO) ? now() + PROGRESS_DELAY_NS : UINT64_MAX;
	int r = (job_is_sampled(job) ? samples_decode : flow_decode)(job->trace, job->spaces, options, &sink,
								     ret_summary, &job->error);
	erase_progress(pass);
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

int job_decode(struct job *job, const struct flow_options *options, const struct flow_sink *sink)
{
	struct pass pass = { .job = job, .sink = sink, .for_the_record = true };
	job->summary = (struct flow_summary){ 0 };
	int r = run_pass(&pass, options ?: &job->request->flow, &job->summary);
	if (r < 0)
		return r;
	add_to_totals(&job->totals, &job->summary);

	const struct flow_options *asked = &job->request->flow;
	const char *path = trace_facts(job->trace)->path;
	if (asked->tid && job->request->inputs.count == 1 && !trace_has_thread(job->trace, asked->tid))
		return FAIL(&job->error, -ESRCH, "%s has no thread %d: --format stats lists its threads", path,
			    asked->tid);
	if ((asked->from_time || asked->to_time) && (!pass.has_run || job->summary.last_time < asked->from_time))
		tell_user("nothing in %s ran within --time: --format stats gives its first and last times", path);
	return 0;
}

int job_decode_all(struct job *job, const struct flow_sink *sink)
{
	int r;
	while ((r = job_next_trace(job)) > 0) {
		r = job_decode(job, NULL, sink);
		if (r < 0)
			break;
	}
	return r;
}

int job_look(struct job *job, const struct flow_options *options, const struct flow_sink *sink)
{
	struct flow_options unverified = options ? *options : job->request->flow;
	unverified.verify = false;
	struct flow_summary ignored = { 0 };
	return run_pass(&(struct pass){ .job = job, .sink = sink }, &unverified, &ignored);
}

void job_tell_losses(struct job *job)
{
	tell_notes(job);
	close_trace(job);
	VEC_FOREACH(group, &job->gaps.groups)
		tell_user("%s", gap_group_describe(group).text);
}
