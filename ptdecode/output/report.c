/* SPDX-License-Identifier: MIT */
/* --format report: a trace's story on one screen. */
#include <inttypes.h>

#include "ptdecode/output/format.h"
#include "ptdecode/output/source_text.h"
#include "ptdecode/output/story.h"

enum {
	DEFAULT_STEPS = 8,
	DEFAULT_FRAMES = 10,
	OUTERMOST_FRAMES = 3, /* shown even when the stack is cut short */
	MAX_ASIDES = 3,       /* of other threads, other crashes, untraced programs or kinds of gap */
	SCREEN_WIDTH = 100,
	MAX_NAME_WIDTH = 56,
	MAX_INDENT = 12,
};

struct report {
	struct job *job;
	struct writer *out;
	const struct story *story;
	const struct trace_facts *facts;
	const char *bold; /* these three are "" unless the output is a terminal */
	const char *alarm;
	const char *plain;
};

struct line_text {
	char text[SCREEN_WIDTH + sizeof("...")];
};

static struct line_text shorten(const char *text, size_t width)
{
	struct line_text cut;
	size_t length = text_fitting(text, strlen(text) <= width ? width : width - strlen("..."));
	snprintf(cut.text, sizeof(cut.text), "%.*s%s", (int)length, text, text[length] ? "..." : "");
	return cut;
}

/* "file.c:12", or failing that the name of the program or library. */
static struct line_text place_of(const struct function *function, const struct source_frame *source)
{
	struct line_text place = { "" };
	if (source->path)
		snprintf(place.text, sizeof(place.text), "%.*s:%" PRIu32, MAX_NAME_WIDTH,
			 shorten(basename(source->path), MAX_NAME_WIDTH).text, source->line);
	else if (function)
		place = shorten(basename(image_path(function->image)), MAX_NAME_WIDTH);
	return place;
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void write_heading(const struct report *report, const char *heading)
{
	writer_printf(report->out, "\n%s%s%s\n", report->bold, heading, report->plain);
}

static void write_ending(const struct report *report)
{
	const struct story *story = report->story;
	const struct trace_end *end = story->end;
	struct writer *out = report->out;
	if (!end) {
		writer_printf(out, "Ending   %s\n",
			      report->facts->origin == TRACE_FROM_PTD ? "still running when the trace ends"
								      : "not recorded in this trace");
		return;
	}

	const char *comm = story->thread && story->thread->pid == end->pid ? story->thread->comm : "the process";
	writer_printf(out, "%s  %s (pid %d) ", end->crashed ? "Crash  " : "Ending ", comm, end->pid);
	if (!end->signal)
		writer_printf(out, "exited with code %d", end->exit_code);
	else
		writer_printf(out, "died of %s%s%s", report->alarm, signal_name(end->signal).text, report->plain);
	if (end->signal && end->has_fault_address)
		writer_printf(out, " at address 0x%" PRIx64, end->fault_address);
	if (end->signal && end->tid != end->pid)
		writer_printf(out, " in thread %d", end->tid);
	if (story->handler)
		writer_printf(out, ", after its handler %s ran", shorten(story->handler, MAX_NAME_WIDTH).text);
	writer_text(out, "\n");
}

static const char *explain_ending(const char *function)
{
	if (strstr(function, "assert"))
		return "an assertion failed";
	if (strstr(function, "throw"))
		return "nothing caught its exception";
	return strstr(function, "stack_chk") ? "its stack was overwritten" : NULL;
}

static void write_culprit(const struct report *report)
{
	const struct story *story = report->story;
	const struct story_frame *culprit = story->culprit;
	if (!story->end || !story->end->crashed)
		return;
	if (!culprit) {
		writer_text(report->out, "Culprit  unknown: none of that thread's code could be decoded\n");
		return;
	}

	writer_printf(report->out, "Culprit  %s%s%s %s %s", report->alarm, shorten(culprit->name, MAX_NAME_WIDTH).text,
		      report->plain, culprit->source.path ? "at" : "in",
		      place_of(culprit->function, &culprit->source).text);
	if (story->ended_by && explain_ending(story->ended_by))
		writer_printf(report->out, ": %s", explain_ending(story->ended_by));
	else if (story->ended_by)
		writer_printf(report->out, ", which led to %s", shorten(story->ended_by, MAX_NAME_WIDTH).text);
	else if (!story->stack.items[0].function)
		writer_text(report->out, ", which branched to an address with no code");
	writer_text(report->out, story->ends_in_gap ? " (or later: the trace ends in a gap)\n" : "\n");

	AUTO(freep) char *text = source_text(culprit->source.path, culprit->source.line);
	if (text)
		writer_printf(report->out, "         %s\n",
			      shorten(text + strspn(text, " "), SCREEN_WIDTH - strlen("Culprit  ")).text);
}

static void write_history(const struct report *report)
{
	const struct flow_summary *summary = &report->job->summary;
	const struct story *story = report->story;
	writer_printf(report->out, "History  %s%s instruction%s in %zu thread%s", story->is_snapshot ? "the last " : "",
		      format_count(summary->instructions).text, plural(summary->instructions), story->thread_count,
		      plural(story->thread_count));
	if (summary->last_time > summary->first_time)
		writer_printf(report->out, ", over %s%s",
			      format_duration(summary->last_time - summary->first_time).text,
			      report->facts->slowed ? " of a run slowed by recording" : "");
	writer_text(report->out, "\n");
}

static void write_summary(const struct report *report, uint64_t gaps)
{
	const struct trace_facts *facts = report->facts;
	struct writer *out = report->out;
	if (!facts->command || report->job->request->inputs.count > 1)
		writer_printf(out, "Trace    %s\n", facts->path);
	if (facts->command)
		writer_printf(out, "Command  %s\n", shorten(facts->command, SCREEN_WIDTH - strlen("Command  ")).text);
	if (facts->trigger && strcmp(facts->trigger, "crash") != 0 && strcmp(facts->trigger, "exit") != 0)
		writer_printf(out, "Trigger  %s%s%s\n", shorten(facts->trigger, MAX_NAME_WIDTH).text,
			      facts->trigger_duration ? ", which took " : "",
			      facts->trigger_duration ? format_duration(facts->trigger_duration).text : "");
	write_ending(report);
	write_culprit(report);
	write_history(report);
	if (gaps)
		writer_printf(out, "Gaps     %s, so part of that history is missing: --format stats lists them\n",
			      format_count(gaps).text);

	size_t shown = 0;
	VEC_FOREACH(end, &facts->ends)
		if (end->crashed && end != report->story->end && shown++ < MAX_ASIDES)
			writer_printf(out, "Also     pid %d died of %s: see --tid %d\n", end->pid,
				      signal_name(end->signal).text, end->tid);
	if (facts->untraced.count)
		writer_printf(out, "Untraced %zu program%s, such as %s: %s\n", facts->untraced.count,
			      plural(facts->untraced.count),
			      shorten(facts->untraced.items[0].path ?: "?", MAX_NAME_WIDTH).text,
			      facts->untraced.items[0].reason ?: "no reason given");
}

static bool same_place(const struct story_frame *a, const struct story_frame *b)
{
	return a->function == b->function && a->address == b->address && a->inlined == b->inlined &&
	       a->source.line == b->source.line;
}

static void write_frame(const struct report *report, const struct story_frame *frame, int width, uint64_t times)
{
	writer_printf(report->out, "%s %-*s",
		      frame == report->story->culprit && report->story->end && report->story->end->crashed ? ">" : " ",
		      frame->function ? width + 2 : 0, shorten(frame->name, MAX_NAME_WIDTH).text);
	writer_printf(report->out, "%s%s%s%s", place_of(frame->function, &frame->source).text,
		      frame->inlined ? " (inlined)" : "", frame->is_handler ? " (handler)" : "",
		      frame->guessed ? GUESSED_MARK : "");
	if (times > 1)
		writer_printf(report->out, " (%s frames)", format_count(times).text);
	writer_text(report->out, "\n");
}

/* The frames that start a program or a thread tell nothing. */
static size_t count_telling_frames(const struct story *story)
{
	size_t count = story->stack.count;
	while (count && story->stack.items[count - 1].function &&
	       (function_is_runtime(story->stack.items[count - 1].function) ||
		function_role(story->stack.items[count - 1].function) == ROLE_THREAD_START))
		count--;
	for (size_t i = 0; i < count; i++)
		if (strcmp(story->stack.items[i].name, "main") == 0)
			return i + 1;
	return count || (story->end && !story->end->crashed) ? count : story->stack.count;
}

static void write_stack(const struct report *report, size_t max_lines)
{
	const struct story *story = report->story;
	const struct story_frame *frames = story->stack.items;
	size_t count = count_telling_frames(story);
	size_t width = 0;
	for (size_t i = 0; i < count; i++)
		width = MAX(width, MIN(strlen(frames[i].name), (size_t)MAX_NAME_WIDTH));
	if (count)
		write_heading(report, "Stack, innermost first");

	size_t lines = 0;
	uint64_t skipped = 0;
	for (size_t i = 0, end; i < count; i = end) {
		for (end = i + 1; end < count && same_place(&frames[i], &frames[end]);)
			end++;
		uint64_t times =
			end - i + (i < story->omitted_at && story->omitted_at <= end ? story->omitted_frames : 0);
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
		write_heading(report, "Last calls, oldest first");
	VEC_FOREACH(call, calls) {
		struct line_text name = shorten(function_name(call->function), MAX_NAME_WIDTH);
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
		width = MAX(width, strlen(place_of(line->function, &line->source).text));
	if (lines->count)
		write_heading(report, "Last source lines, oldest first");

	VEC_FOREACH(line, lines) {
		AUTO(freep) char *text = source_text(line->source.path, line->source.line);
		const char *shown = text ? text + strspn(text, " ") : function_name(line->function);
		begin_step(report, lines, line);
		writer_printf(report->out, "%-*s  %s%s", (int)width, place_of(line->function, &line->source).text,
			      text ? "" : "in ", shorten(shown, SCREEN_WIDTH - width - strlen("|   in ")).text);
		end_step(report, line);
	}
}

static void write_others(const struct report *report)
{
	const struct story *story = report->story;
	if (story->others.count)
		write_heading(report, "Other threads, where last seen");
	for (size_t i = 0; i < MIN(story->others.count, (size_t)MAX_ASIDES); i++) {
		const struct story_thread *other = &story->others.items[i];
		writer_printf(report->out, "  %d %s: %s", other->thread->tid, other->thread->comm,
			      shorten(other->place.name, MAX_NAME_WIDTH).text);
		if (other->place.source.path)
			writer_printf(report->out, " at %s", place_of(NULL, &other->place.source).text);
		if (other->waiting_in)
			writer_printf(report->out, ", in %s", shorten(other->waiting_in, MAX_NAME_WIDTH).text);
		writer_text(report->out, "\n");
	}
	if (story->others.count > MAX_ASIDES)
		writer_printf(report->out, "  ... %zu more: see --json, or --tid\n", story->others.count - MAX_ASIDES);
}

static void write_text(struct job *job, const struct story *story)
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
	write_summary(&report, job->summary.gaps);
	write_stack(&report, MAX(job->request->last, (uint64_t)DEFAULT_FRAMES));
	write_calls_section(&report);
	write_lines_section(&report);
	write_others(&report);
}

static void write_json(struct job *job, const struct story *story, size_t first_gap)
{
	const struct trace_facts *facts = trace_facts(job->trace);
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	json_set_text(document, "trace", facts->path);
	json_set_text(document, "command", facts->command);
	json_set_text(document, "source", facts->source);
	json_set_text(document, "mode", facts->mode);
	json_set_text(document, "trigger", facts->trigger);
	json_set_flag(document, "slowed", facts->slowed);
	json_set_count(document, "instructions", job->summary.instructions);
	json_set_count(document, "first_time", job->summary.first_time);
	json_set_count(document, "last_time", job->summary.last_time);
	story_to_json(story, document);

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
		if (r < 0)
			break;
		if (job->request->json)
			write_json(job, &story, first_gap);
		else
			write_text(job, &story);
	}
	return r;
}
