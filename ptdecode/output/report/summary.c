/* SPDX-License-Identifier: MIT */
/* The head of a report: what ran, how it ended, the culprit and how much history there is. */
#include <inttypes.h>

#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/common/source_text.h"
#include "ptdecode/output/report/report.h"
#include "ptdecode/output/report/signature.h"

static void write_sender(const struct report *report)
{
	const struct ending *ending = report->ending;
	const struct trace_end *end = ending->end;
	if (ending->sending_thread)
		writer_printf(report->out, ", sent by its thread %d", ending->sending_thread->tid);
	else if (ending->sender_name)
		writer_printf(report->out, ", sent by %s (pid %d)", ending->sender_name, end->sender);
	else if (end->sender)
		writer_printf(report->out, ", sent by pid %d", end->sender);
	else if (end->signal != SIGKILL)
		writer_printf(report->out, ", sent by %s", end->was_sent ? "an unknown process" : "the kernel");
}

static void write_ending(const struct report *report)
{
	const struct ending *ending = report->ending;
	const struct trace_end *end = ending->end;
	struct writer *out = report->out;
	if (!end) {
		writer_printf(out, "Ending   %s\n",
			      report->facts->origin == TRACE_FROM_PTD ? "still running when the trace ends"
								      : "not recorded in this trace");
		return;
	}

	const char *comm = ending->process_name && *ending->process_name ? ending->process_name : "the process";
	writer_printf(out, "%s  %s (pid %d) ", end->crashed ? "Crash  " : "Ending ", comm, end->pid);
	if (!end->signal)
		writer_printf(out, "exited with code %d", end->exit_code);
	else
		writer_printf(out, "%s %s%s%s", end->signal == end->last_signal ? "died of" : "took", report->alarm,
			      signal_name(end->signal).text, report->plain);
	if (end->signal && end->has_fault_address)
		writer_printf(out, " at address 0x%" PRIx64, end->fault_address);
	if (end->crashed && end->tid != end->pid)
		writer_printf(out, "%s in thread %d", end->signal ? "" : " for a failure", end->tid);
	if (ending->cause == CAUSE_SENT)
		write_sender(report);
	if (end->exited)
		writer_printf(out, ", and %s exited with code %d", end->suspect ? "then" : "its handler",
			      end->exit_code);
	else if (end->signal != end->last_signal)
		writer_printf(out, ", and then died of %s", signal_name(end->last_signal).text);
	else if (ending->handler)
		writer_printf(out, ", after its handler %s ran", fit_name(ending->handler, MAX_NAME_WIDTH).text);
	writer_text(out, "\n");
}

static const char *explain_ending(const struct ending *ending)
{
	const char *function = ending->ended_by;
	if (ending->cause == CAUSE_PANIC)
		return ending->is_one_of_several ? "the first of several panics, some of which may be expected"
						 : "it panicked";
	if (ending->cause == CAUSE_FATAL_ERROR)
		return "a fatal error in Go's runtime";
	if (ending->cause == CAUSE_SANITIZER)
		return "a sanitizer reported it";
	if (strstr(function, "assert"))
		return "an assertion failed";
	if (strstr(function, "throw"))
		return "nothing caught its exception";
	return strstr(function, "stack_chk") ? "its stack was overwritten" : NULL;
}

static void write_culprit(const struct report *report)
{
	const struct ending *ending = report->ending;
	const struct ending_frame *culprit = ending->culprit;
	if (!ending_is_failure(ending))
		return;
	if (ending->cause == CAUSE_SENT) {
		writer_text(
			report->out,
			"Culprit  none: the signal came from outside, and the stack is only where the thread was\n");
		return;
	}
	if (!culprit) {
		writer_printf(report->out, "Culprit  unknown: %s\n",
			      ending->cause == CAUSE_PANIC
				      ? "the ring has lost the start of the panic; RUST_BACKTRACE=0 keeps it"
			      : ending->ends_untraced ? "it crashed outside the address filters"
			      : ending->is_sampled    ? "samples do not show where it crashed"
			      : ending->thread        ? "the code that it crashed in could not be decoded"
						      : "the trace holds nothing of that thread");
		return;
	}

	struct fitted_text place = report_place(culprit->function, &culprit->source);
	writer_printf(report->out, "Culprit  %s%s%s", report->alarm, fit_name(culprit->name, MAX_NAME_WIDTH).text,
		      report->plain);
	if (*place.text)
		writer_printf(report->out, " %s %s", culprit->source.path ? "at" : "in", place.text);
	if (ending->ended_by && explain_ending(ending))
		writer_printf(report->out, ": %s", explain_ending(ending));
	else if (ending->ended_by)
		writer_printf(report->out, ", which led to %s", fit_name(ending->ended_by, MAX_NAME_WIDTH).text);
	else if (ending->ends_untraced)
		writer_text(report->out, " (the fault is outside the address filters)");
	else if (!ending->stack.items[0].function && !ending->ends_in_gap)
		writer_text(report->out, ", which branched to an address with no code");
	bool is_certain = !ending->ends_in_gap || culprit < ending->stack.items + ending->frames_from_signal;
	writer_text(report->out, is_certain ? "\n" : " (or later: the trace ends in a gap)\n");

	AUTO(freep) char *text = source_text(culprit->source.path, culprit->source.line);
	if (text)
		writer_printf(report->out, "         %s\n",
			      fit_text(text + strspn(text, " "), SCREEN_WIDTH - strlen("Culprit  ")).text);
}

/* Names the process whose stack is shown, if it is not the one that the "Crash" or "Ending" line names. */
static void write_subject(const struct report *report)
{
	const struct ending *ending = report->ending;
	const struct trace_thread *thread = ending->thread;
	int32_t named = ending->end ? ending->end->pid : report->facts->first_pid;
	if (!thread || !named || thread->pid == named)
		return;
	bool had_ended = thread->exit_time && thread->exit_time <= (report->facts->trigger_time ?: UINT64_MAX);
	writer_printf(report->out, "Shown    %s (pid %d)%s\n", thread->comm, thread->pid,
		      had_ended ? ", which had ended" : "");
}

static void write_history(const struct report *report)
{
	const struct flow_summary *summary = &report->decoder->summary;
	const struct ending *ending = report->ending;
	writer_printf(report->out, "History  %s%s %s%s in %zu thread%s", ending->is_snapshot ? "the last " : "",
		      format_count(summary->instructions).text, ending->is_sampled ? "sample" : "instruction",
		      plural(summary->instructions), ending->thread_count, plural(ending->thread_count));
	if (summary->last_time > summary->first_time)
		writer_printf(report->out, ", over %s%s",
			      format_duration(summary->last_time - summary->first_time).text,
			      report->facts->slowed ? " of a run slowed by recording" : "");
	writer_text(report->out, "\n");
	if (ending->is_sampled)
		writer_printf(report->out, "         %s\n", sampled_notice(report->decoder).text);
}

void report_summary(const struct report *report, uint64_t gaps)
{
	const struct trace_facts *facts = report->facts;
	struct writer *out = report->out;
	if (!facts->command || report->decoder->options->inputs.count > 1)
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
	if (ending_is_failure(report->ending))
		writer_printf(out, "Signature %s\n", ending_signature(report->ending).text);
	write_history(report);
	if (gaps)
		writer_printf(out, "Gaps     %s, so part of that history is missing: --format stats lists them\n",
			      format_count(gaps).text);
	topdown_write(report->decoder->trace, out);

	size_t shown = 0;
	VEC_FOREACH(end, &facts->ends)
		if (end->crashed && end != report->ending->recorded_end && shown++ < MAX_OTHERS_SHOWN)
			writer_printf(out, "Also     pid %d %s %s: see --tid %d\n", end->pid,
				      end->exited ? "took" : "died of", signal_name(end->signal).text, end->tid);
	if (facts->untraced.count)
		writer_printf(out, "Untraced %zu program%s, such as %s: %s\n", facts->untraced.count,
			      plural(facts->untraced.count),
			      fit_text(facts->untraced.items[0].path ?: "?", MAX_NAME_WIDTH).text,
			      facts->untraced.items[0].reason ?: "no reason given");
}
