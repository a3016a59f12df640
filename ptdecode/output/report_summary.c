/* SPDX-License-Identifier: MIT */
/* The head of a report: what ran, how it ended, who is to blame and how much history there is. */
#include <inttypes.h>

#include "ptdecode/output/report.h"
#include "ptdecode/output/sampled.h"
#include "ptdecode/output/source_text.h"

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
		writer_printf(out, "%s %s%s%s", end->exited ? "took" : "died of", report->alarm,
			      signal_name(end->signal).text, report->plain);
	if (end->signal && end->has_fault_address)
		writer_printf(out, " at address 0x%" PRIx64, end->fault_address);
	if (end->signal && end->tid != end->pid)
		writer_printf(out, " in thread %d", end->tid);
	if (end->exited)
		writer_printf(out, ", and its handler exited with code %d", end->exit_code);
	else if (story->handler)
		writer_printf(out, ", after its handler %s ran", fit_name(story->handler, MAX_NAME_WIDTH).text);
	writer_text(out, "\n");
}

static const char *explain_ending(const char *function)
{
	if (strstr(function, "panicking::"))
		return "it panicked";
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
	if (!story_has_blame(story))
		return;
	if (!culprit) {
		writer_printf(report->out, "Culprit  unknown: %s\n",
			      story->ends_untraced ? "it crashed outside the address filters"
			      : story->is_sampled  ? "samples do not show where it crashed"
			      : story->thread      ? "the code that it crashed in could not be decoded"
						   : "the trace holds nothing of that thread");
		return;
	}

	struct fitted_text place = report_place(culprit->function, &culprit->source);
	writer_printf(report->out, "Culprit  %s%s%s", report->alarm, fit_name(culprit->name, MAX_NAME_WIDTH).text,
		      report->plain);
	if (*place.text)
		writer_printf(report->out, " %s %s", culprit->source.path ? "at" : "in", place.text);
	if (story->ended_by && explain_ending(story->ended_by))
		writer_printf(report->out, ": %s", explain_ending(story->ended_by));
	else if (story->ended_by)
		writer_printf(report->out, ", which led to %s", fit_name(story->ended_by, MAX_NAME_WIDTH).text);
	else if (story->ends_untraced)
		writer_text(report->out, " (the fault is outside the address filters)");
	else if (!story->stack.items[0].function && !story->ends_in_gap)
		writer_text(report->out, ", which branched to an address with no code");
	bool is_certain = !story->ends_in_gap || culprit < story->stack.items + story->frames_from_signal;
	writer_text(report->out, is_certain ? "\n" : " (or later: the trace ends in a gap)\n");

	AUTO(freep) char *text = source_text(culprit->source.path, culprit->source.line);
	if (text)
		writer_printf(report->out, "         %s\n",
			      fit_text(text + strspn(text, " "), SCREEN_WIDTH - strlen("Culprit  ")).text);
}

/* The stack and the last steps may be another process's than the one that the lines above name. */
static void write_subject(const struct report *report)
{
	const struct story *story = report->story;
	const struct trace_thread *thread = story->thread;
	int32_t named = story->end ? story->end->pid : report->facts->first_pid;
	if (!thread || !named || thread->pid == named)
		return;
	bool had_ended = thread->exit_time && thread->exit_time <= (report->facts->trigger_time ?: UINT64_MAX);
	writer_printf(report->out, "Shown    %s (pid %d)%s\n", thread->comm, thread->pid,
		      had_ended ? ", which had ended" : "");
}

static void write_history(const struct report *report)
{
	const struct flow_summary *summary = &report->job->summary;
	const struct story *story = report->story;
	writer_printf(report->out, "History  %s%s %s%s in %zu thread%s", story->is_snapshot ? "the last " : "",
		      format_count(summary->instructions).text, story->is_sampled ? "sample" : "instruction",
		      plural(summary->instructions), story->thread_count, plural(story->thread_count));
	if (summary->last_time > summary->first_time)
		writer_printf(report->out, ", over %s%s",
			      format_duration(summary->last_time - summary->first_time).text,
			      report->facts->slowed ? " of a run slowed by recording" : "");
	writer_text(report->out, "\n");
	if (story->is_sampled)
		writer_printf(report->out, "         %s\n", sampled_notice(report->job).text);
}

void report_summary(const struct report *report, uint64_t gaps)
{
	const struct trace_facts *facts = report->facts;
	struct writer *out = report->out;
	if (!facts->command || report->job->request->inputs.count > 1)
		writer_printf(out, "Trace    %s\n", facts->path);
	if (facts->command)
		writer_printf(out, "Command  %s\n", fit_text(facts->command, SCREEN_WIDTH - strlen("Command  ")).text);
	if (facts->trigger && strcmp(facts->trigger, "crash") != 0 && strcmp(facts->trigger, "exit") != 0)
		writer_printf(out, "Trigger  %s%s%s\n", fit_text(facts->trigger, MAX_NAME_WIDTH).text,
			      facts->trigger_duration ? ", which took " : "",
			      facts->trigger_duration ? format_duration(facts->trigger_duration).text : "");
	write_ending(report);
	write_subject(report);
	write_culprit(report);
	write_history(report);
	if (gaps)
		writer_printf(out, "Gaps     %s, so part of that history is missing: --format stats lists them\n",
			      format_count(gaps).text);
	topdown_write(report->job->trace, out);

	size_t shown = 0;
	VEC_FOREACH(end, &facts->ends)
		if (end->crashed && end != report->story->end && shown++ < MAX_ASIDES)
			writer_printf(out, "Also     pid %d %s %s: see --tid %d\n", end->pid,
				      end->exited ? "took" : "died of", signal_name(end->signal).text, end->tid);
	if (facts->untraced.count)
		writer_printf(out, "Untraced %zu program%s, such as %s: %s\n", facts->untraced.count,
			      plural(facts->untraced.count),
			      fit_text(facts->untraced.items[0].path ?: "?", MAX_NAME_WIDTH).text,
			      facts->untraced.items[0].reason ?: "no reason given");
}
