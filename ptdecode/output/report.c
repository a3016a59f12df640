/* SPDX-License-Identifier: MIT */
/* --format report: a trace's story on one screen. */
#include <inttypes.h>

#include "ptdecode/output/format.h"
#include "ptdecode/output/profile.h"
#include "ptdecode/output/report.h"
#include "ptdecode/output/sampled.h"
#include "ptdecode/output/source_text.h"

enum {
	DEFAULT_STEPS = 8,
	DEFAULT_FRAMES = 10,
	OUTERMOST_FRAMES = 3, /* shown even when the stack is cut short */
	MAX_INDENT = 12,
};

struct fitted_text report_place(const struct function *function, const struct source_frame *source)
{
	struct fitted_text place = { "" };
	if (source->path)
		snprintf(place.text, sizeof(place.text), "%.*s:%" PRIu32, MAX_NAME_WIDTH,
			 fit_text(basename(source->path), MAX_NAME_WIDTH).text, source->line);
	else if (function && function->kind != FUNCTION_UNNAMED && function->kind != FUNCTION_UNKNOWN)
		place = fit_text(basename(image_path(function->image)), MAX_NAME_WIDTH);
	return place;
}

void report_heading(const struct report *report, const char *heading)
{
	writer_printf(report->out, "\n%s%s%s\n", report->bold, heading, report->plain);
}

static bool same_place(const struct story_frame *a, const struct story_frame *b)
{
	return a->function == b->function && a->address == b->address && a->inlined == b->inlined &&
	       a->source.line == b->source.line;
}

static void write_frame(const struct report *report, const struct story_frame *frame, int width, uint64_t times)
{
	struct fitted_text place = report_place(frame->function, &frame->source);
	writer_printf(report->out, "%s %-*s",
		      frame == report->story->culprit && story_has_blame(report->story) ? ">" : " ",
		      *place.text ? width + 2 : 0, fit_name(frame->name, MAX_NAME_WIDTH).text);
	writer_printf(report->out, "%s%s%s%s", place.text, frame->inlined ? " (inlined)" : "",
		      frame->is_handler ? " (handler)" : "", frame->guessed ? GUESSED_MARK : "");
	if (times > 1)
		writer_printf(report->out, " (%s frames)", format_count(times).text);
	writer_text(report->out, "\n");
}

/* The frames that start a program or a thread tell nothing. */
static size_t count_telling_frames(const struct story *story)
{
	size_t count = story->stack.count;
	if (count == 1 && !story->stack.items[0].function)
		return 0;
	if (count > 1 && strcmp(story->stack.items[count - 2].name, "__libc_start_main") == 0)
		count--; /* _start, even if it was stripped of its name */
	while (count && story->stack.items[count - 1].function &&
	       (function_is_runtime(story->stack.items[count - 1].function) ||
		function_role(story->stack.items[count - 1].function) == ROLE_THREAD_START))
		count--;
	for (size_t i = 0; i < count; i++)
		if (strcmp(story->stack.items[i].name, "main") == 0)
			return i + 1;
	return count || (story->end && !story->end->crashed) ? count : story->stack.count;
}

/* What a library's templates inlined on the way to the culprit would crowd out the reader's own frames. */
static bool is_plumbing(const struct story *story, const struct story_frame *frame)
{
	return story->culprit && frame > story->culprit && frame->inlined && frame->source.path &&
	       path_is_system_header(frame->source.path);
}

static void write_stack(const struct report *report, size_t max_lines)
{
	const struct story *story = report->story;
	const struct story_frame *frames = story->stack.items;
	size_t count = count_telling_frames(story);
	size_t width = 0;
	for (size_t i = 0; i < count; i++)
		if (!is_plumbing(story, &frames[i]) && *report_place(frames[i].function, &frames[i].source).text)
			width = MAX(width, strlen(fit_name(frames[i].name, MAX_NAME_WIDTH).text));
	if (count)
		report_heading(report, "Stack, innermost first");

	size_t lines = 0;
	uint64_t skipped = 0;
	for (size_t i = 0, end; i < count; i = end) {
		for (end = i + 1; end < count && same_place(&frames[i], &frames[end]);)
			end++;
		uint64_t times =
			end - i + (i < story->omitted_at && story->omitted_at <= end ? story->omitted_frames : 0);
		if (is_plumbing(story, &frames[i]))
			continue;
		if (lines++ + OUTERMOST_FRAMES >= max_lines && end + OUTERMOST_FRAMES <= count &&
		    &frames[i] != story->culprit) {
			skipped += times;
			continue;
		}
		if (skipped)
			writer_printf(report->out, "  ... %s more\n", format_count(TAKE_AND_SET(skipped, 0)).text);
		write_frame(report, &frames[i], (int)width, times);
	}
}

/* A loop has a bar beside its steps, and its count after the last. */
static void begin_step(const struct report *report, const story_steps *steps, const struct story_step *step)
{
	const struct story_step *last = step;
	while (!last->loop_steps && last < VEC_LAST(steps))
		last++;
	writer_text(report->out, last->loop_steps > 1 && last - step < last->loop_steps ? "| " : "  ");
}

static void end_step(const struct report *report, const struct story_step *step)
{
	if (step->loop_steps > 1)
		writer_printf(report->out, "  (these %" PRIu32 ", ", step->loop_steps);
	if (step->loop_steps)
		writer_printf(report->out, "%s%s%s times)", step->loop_steps == 1 ? "  (" : "",
			      step->repeats_at_least ? "at least " : "", format_count(step->repeats).text);
	writer_text(report->out, "\n");
}

/* How many of the depths in the list are less, so that frames that are not shown leave no hole. */
static int indent_of(const story_steps *steps, const struct story_step *step)
{
	int indent = 0;
	for (int32_t depth = step->depth; indent < MAX_INDENT; indent++) {
		int32_t next = INT32_MIN;
		VEC_FOREACH(other, steps)
			if (other->depth < depth)
				next = MAX(next, other->depth);
		if (next == INT32_MIN)
			break;
		depth = next;
	}
	return 2 * indent;
}

static void write_calls_section(const struct report *report)
{
	const story_steps *calls = &report->story->calls;
	if (calls->count)
		report_heading(report, "Last calls, oldest first");
	VEC_FOREACH(call, calls) {
		struct fitted_text name = fit_name(function_name(call->function), MAX_NAME_WIDTH);
		if (call->function->kind == FUNCTION_PLT_STUB && name.text[0] != '@')
			*strchrnul(name.text, '@') = '\0';
		begin_step(report, calls, call);
		writer_printf(report->out, "%*s%s", indent_of(calls, call), "", name.text);
		end_step(report, call);
	}
}

static void write_lines_section(const struct report *report)
{
	const story_steps *lines = &report->story->lines;
	size_t width = 0;
	VEC_FOREACH(line, lines)
		width = MAX(width, strlen(report_place(line->function, &line->source).text));
	if (lines->count)
		report_heading(report, "Last source lines, oldest first");

	VEC_FOREACH(line, lines) {
		AUTO(freep) char *text = source_text(line->source.path, line->source.line);
		const char *shown = text ? text + strspn(text, " ") : function_name(line->function);
		begin_step(report, lines, line);
		writer_printf(report->out, "%-*s  %s%s", (int)width, report_place(line->function, &line->source).text,
			      text ? "" : "in ", fit_text(shown, SCREEN_WIDTH - width - strlen("|   in ")).text);
		end_step(report, line);
	}
}

static void write_other(struct writer *out, const struct story_thread *other)
{
	writer_printf(out, "  %d %s: ", other->thread->tid, other->thread->comm);
	if (other->end && other->end->signal)
		writer_printf(out, "died of %s", signal_name(other->end->signal).text);
	else if (other->end)
		writer_printf(out, "exited with code %d", other->end->exit_code);
	else
		writer_text(out, other->ended ? "ended" : fit_name(other->place.name, MAX_NAME_WIDTH).text);

	if (other->place.source.path)
		writer_printf(out, " at %s", report_place(NULL, &other->place.source).text);
	if (other->waiting_in)
		writer_printf(out, ", in %s", fit_name(other->waiting_in, MAX_NAME_WIDTH).text);
	writer_text(out, "\n");
}

static void write_others(const struct report *report)
{
	const struct story *story = report->story;
	if (story->others.count)
		report_heading(report, "Other threads, where last seen");
	for (size_t i = 0; i < MIN(story->others.count, (size_t)MAX_ASIDES); i++)
		write_other(report->out, &story->others.items[i]);
	if (story->others.count > MAX_ASIDES)
		writer_printf(report->out, "  ... %zu more: see --json, or --tid\n", story->others.count - MAX_ASIDES);
}

static void write_busiest(const struct report *report, const struct profile *profile, size_t max_rows)
{
	if (profile->rows.count)
		report_heading(report, "Busiest functions");
	for (size_t i = 0; i < MIN(profile->rows.count, max_rows); i++) {
		const struct profile_row *row = &profile->rows.items[i];
		struct fitted_text file = report_place(row->function, &(struct source_frame){ 0 });
		writer_printf(report->out, "  %5.1f%%  %s%s%s\n",
			      100.0 * (double)row->instructions / (double)report->job->summary.instructions,
			      fit_name(profile_name(row->function), MAX_NAME_WIDTH).text, *file.text ? "  " : "",
			      file.text);
	}
	if (profile->rows.count > max_rows)
		writer_printf(report->out, "  ... %zu more: see --format profile\n", profile->rows.count - max_rows);
}

static void write_text(struct job *job, const struct story *story, const struct profile *profile)
{
	bool colour = isatty(job->out.fd) && !getenv("NO_COLOR");
	struct report report = { job,
				 &job->out,
				 story,
				 trace_facts(job->trace),
				 colour ? "\033[1m" : "",
				 colour ? "\033[1;31m" : "",
				 colour ? "\033[m" : "" };
	if (job->traces_opened > 1)
		writer_text(report.out, "\n");
	report_summary(&report, job->summary.gaps);
	if (story->is_sampled) {
		write_busiest(&report, profile, job->request->last ?: DEFAULT_FRAMES);
		return;
	}
	write_stack(&report, MAX(job->request->last, (uint64_t)DEFAULT_FRAMES));
	write_calls_section(&report);
	write_lines_section(&report);
	write_others(&report);
}

static void write_json(struct job *job, const struct story *story, const struct profile *profile, size_t first_gap)
{
	const struct trace_facts *facts = trace_facts(job->trace);
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	json_set_text(document, "trace", facts->path);
	json_set_text(document, "command", facts->command);
	json_set_text(document, "source", facts->source);
	json_set_text(document, "mode", facts->mode);
	json_set_text(document, "trigger", facts->trigger);
	json_set_flag(document, "slowed", facts->slowed);
	sampled_to_json(job, document);
	json_set_count(document, job_unit(job), job->summary.instructions);
	json_set_count(document, "first_time", job->summary.first_time);
	json_set_count(document, "last_time", job->summary.last_time);
	story_to_json(story, document);
	if (story->is_sampled)
		profile_to_json(profile, document);
	topdown_to_json(job->trace, document);

	struct json_object *untraced = json_set_array(document, "untraced");
	VEC_FOREACH(program, &facts->untraced) {
		struct json_object *item = json_append_object(untraced);
		json_set_id(item, "pid", program->pid);
		json_set_text(item, "path", program->path);
		json_set_text(item, "reason", program->reason);
	}

	json_set_count(document, "gap_count", job->summary.gaps);
	struct json_object *gaps = json_set_array(document, "gaps");
	for (size_t i = first_gap; i < job->gaps.listed.count; i++)
		gap_to_json(&job->gaps.listed.items[i], json_append_object(gaps));
	json_write(&job->out, document);
}

int write_report(struct job *job)
{
	int r;
	while ((r = job_next_trace(job)) > 0) {
		size_t first_gap = job->gaps.listed.count;
		AUTO(story_free) struct story story;
		r = story_tell(&story, job, job->request->last ?: DEFAULT_STEPS, false);
		AUTO(profile_free) struct profile profile = { 0 };
		if (r >= 0 && story.is_sampled)
			r = profile_add_trace(&profile, job, true);
		if (r < 0)
			break;
		profile_sort(&profile);
		if (job->request->json)
			write_json(job, &story, &profile, first_gap);
		else
			write_text(job, &story, &profile);
	}
	return r;
}
