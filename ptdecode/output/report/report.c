/* SPDX-License-Identifier: MIT */
/* --format report: a trace's ending on one screen. */
#include <inttypes.h>

#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/common/source_text.h"
#include "ptdecode/output/profile/profile.h"
#include "ptdecode/output/profile/slowest.h"
#include "ptdecode/output/report/ending_json.h"
#include "ptdecode/output/report/findings.h"
#include "ptdecode/output/report/formats.h"
#include "ptdecode/output/report/groups.h"
#include "ptdecode/output/report/origin.h"
#include "ptdecode/output/report/registers.h"
#include "ptdecode/output/report/report.h"
#include "ptdecode/output/report/signature.h"
#include "ptdecode/output/report/threads.h"

enum {
	DEFAULT_STEPS = 8,
	DEFAULT_FRAMES = 10,
	STILL_GROUPS = 5,
	STILL_FRAMES = 6,
	SLOW_CALL_ROWS = 16,
	MAX_PANICS_SHOWN = 20,
	MAX_INDENT = 12,
};

void report_heading(const struct report *report, const char *heading)
{
	writer_printf(report->out, "\n%s%s%s\n", report->bold, heading, report->plain);
}

static void write_stack(const struct report *report, size_t max_lines)
{
	const struct ending *ending = report->ending;
	size_t count = count_own_frames(&ending->stack);
	if (!count && (!ending->end || ending->end->crashed))
		count = ending->stack.count;
	if (!count || (ending->stack.count == 1 && !ending->stack.items[0].function))
		return;

	report_heading(report, "Stack, innermost first");
	write_frames(report->out, ending->stack.items, count,
		     &(struct stack_style){ ending->culprit, ending_is_failure(ending), max_lines,
					    ending->omitted_frames, ending->omitted_at });
}

/* A program that ended well has dealt with its panics, and one panic that is the ending has been told. */
static void write_panics(const struct report *report)
{
	const struct ending *ending = report->ending;
	size_t count = ending->panics.count;
	if (!count || (count == 1 && ending->panics.items->is_shown) ||
	    (ending->end && !ending->end->signal && !ending->end->exit_code))
		return;

	report_heading(report, "Panics, oldest first");
	size_t left_out = ending->omitted_panics;
	for (size_t i = 0; i < count; i++) {
		const struct ending_panic *panic = &ending->panics.items[i];
		if (i >= MAX_PANICS_SHOWN && i + 1 < count && !panic->is_shown) {
			left_out++;
			continue;
		}
		if (left_out && i >= MAX_PANICS_SHOWN)
			writer_printf(report->out, "  ... %s more: see --json\n",
				      format_count(TAKE_AND_SET(left_out, 0)).text);
		struct fitted_text place = report_place(panic->place.function, &panic->place.source);
		writer_printf(report->out, "%s %d %s: %s%s%s\n", panic->is_shown ? ">" : " ", panic->thread->tid,
			      panic->thread->comm,
			      panic->place.function ? fit_name(panic->place.name, MAX_NAME_WIDTH).text
						    : "its start was overwritten",
			      *place.text ? " at " : "", place.text);
	}
}

/* A loop has a bar beside its steps, and its count after the last. */
static void begin_step(const struct report *report, const history_steps *steps, const struct history_step *step)
{
	const struct history_step *last = step;
	while (!last->loop_steps && last < VEC_LAST(steps))
		last++;
	writer_text(report->out, last->loop_steps > 1 && last - step < last->loop_steps ? "| " : "  ");
}

static void end_step(const struct report *report, const struct history_step *step)
{
	if (step->loop_steps > 1)
		writer_printf(report->out, "  (these %" PRIu32 ", ", step->loop_steps);
	if (step->loop_steps)
		writer_printf(report->out, "%s%s%s times)", step->loop_steps == 1 ? "  (" : "",
			      step->repeats_at_least ? "at least " : "", format_count(step->repeats).text);
	writer_text(report->out, "\n");
}

/* Indents by the number of distinct smaller depths in the list, so that a frame that is not shown adds no indent. */
static int indent_of(const history_steps *steps, const struct history_step *step)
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
	const history_steps *calls = &report->ending->calls;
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
	const history_steps *lines = &report->ending->lines;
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

static void write_other(struct writer *out, const struct ending_thread *other)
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
	const struct ending *ending = report->ending;
	if (ending->others.count)
		report_heading(report, "Other threads, where last seen");
	for (size_t i = 0; i < MIN(ending->others.count, (size_t)MAX_OTHERS_SHOWN); i++)
		write_other(report->out, &ending->others.items[i]);
	if (ending->others.count > MAX_OTHERS_SHOWN)
		writer_printf(report->out, "  ... %zu more: see --json, or --tid\n",
			      ending->others.count - MAX_OTHERS_SHOWN);
}

static void write_busiest(const struct report *report, const struct profile *profile, size_t max_rows)
{
	if (profile->rows.count)
		report_heading(report, "Busiest functions");
	for (size_t i = 0; i < MIN(profile->rows.count, max_rows); i++) {
		const struct profile_row *row = &profile->rows.items[i];
		struct fitted_text file = report_place(row->function, &(struct source_frame){ 0 });
		writer_printf(report->out, "  %5.1f%%  %s%s%s\n",
			      100.0 * (double)row->instructions / (double)report->decoder->summary.instructions,
			      fit_name(profile_name(row->function), MAX_NAME_WIDTH).text, *file.text ? "  " : "",
			      file.text);
	}
	if (profile->rows.count > max_rows)
		writer_printf(report->out, "  ... %zu more: see --format profile\n", profile->rows.count - max_rows);
}

int findings_collect(struct findings *ret, struct decoder *decoder, size_t steps, bool is_extra_pass)
{
	*ret = (struct findings){ .first_gap = decoder->gaps.listed.count };
	int r = ending_find(&ret->ending, decoder, steps, is_extra_pass);
	if (r >= 0)
		r = ret->ending.is_sampled ? profile_add_trace(&ret->profile, decoder, true)
					   : slowest_find_trigger(&ret->slow_call, decoder);
	profile_sort(&ret->profile);
	return r;
}

void findings_free(struct findings *findings)
{
	ending_free(&findings->ending);
	profile_free(&findings->profile);
	slowest_free(&findings->slow_call);
}

int findings_write_text(const struct printer *printer, const struct findings *findings, struct writer *out)
{
	struct decoder *decoder = printer->decoder;
	const struct ending *ending = &findings->ending;
	bool colour = isatty(printer->out.fd) && !getenv("NO_COLOR");
	struct report report = { decoder,
				 out,
				 ending,
				 trace_facts(decoder->trace),
				 colour ? "\033[1m" : "",
				 colour ? "\033[1;31m" : "",
				 colour ? "\033[m" : "" };
	report_summary(&report, decoder->summary.gaps - MIN(ending->later_pauses, decoder->summary.gaps));
	if (ending->is_sampled) {
		write_busiest(&report, &findings->profile, printer->request->last ?: DEFAULT_FRAMES);
		return 0;
	}

	int r = 0;
	if (findings->slow_call.calls[SLOWEST_CALL].thread) {
		report_heading(&report, "The slow call");
		r = slowest_write(&findings->slow_call, decoder, SLOW_CALL_ROWS, out);
	}
	bool lists_threads = ending->still.count > 1;
	if (lists_threads) {
		report_heading(&report, "Threads, the longest still first");
		thread_states_write(&ending->still, STILL_GROUPS, STILL_FRAMES, out);
	}
	write_panics(&report);
	write_stack(&report, MAX(printer->request->last, (uint64_t)DEFAULT_FRAMES));
	report_origin(&report, &ending->origin);
	report_registers(&report);
	write_calls_section(&report);
	write_lines_section(&report);
	if (!lists_threads)
		write_others(&report);
	return r;
}

static int add_to_group(struct printer *printer, const struct findings *findings, failure_groups *groups)
{
	struct failure_group *group = failure_groups_count(groups, ending_signature(&findings->ending).text);
	if (!group || !failure_group_wants_report(group))
		return group ? 0 : -ENOMEM;

	/* A writer that keeps any number of last lines writes nothing until it is closed. */
	struct writer text = { 0 };
	int r = writer_open(&text, NULL, UINT64_MAX, NULL) ?: findings_write_text(printer, findings, &text) ?: text.failure;
	r = r ?: failure_group_add_report(group, text.buffer, (size_t)(text.next - text.buffer));
	free(text.buffer);
	return r;
}

static int write_json(struct printer *printer, const struct findings *findings)
{
	const struct ending *ending = &findings->ending;
	struct decoder *decoder = printer->decoder;
	const struct trace_facts *facts = trace_facts(decoder->trace);
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	put_text_or_null(document, "trace", facts->path);
	put_text_or_null(document, "command", facts->command);
	put_text_or_null(document, "source", facts->source);
	put_text_or_null(document, "mode", facts->mode);
	put_text_or_null(document, "trigger", facts->trigger);
	put_flag(document, "slowed", facts->slowed);
	sampled_to_json(decoder, document);
	put_number(document, count_unit(decoder), decoder->summary.instructions);
	put_number(document, "first_time", decoder->summary.first_time);
	put_number(document, "last_time", decoder->summary.last_time);
	ending_to_json(ending, document);
	if (ending->is_sampled)
		profile_to_json(&findings->profile, document);
	if (findings->slow_call.calls[SLOWEST_CALL].thread &&
	    slowest_to_json(&findings->slow_call, decoder, put_object(document, "slow_call")) < 0)
		return -ENOMEM;
	topdown_to_json(decoder->trace, document);

	struct json_object *untraced = put_list(document, "untraced");
	VEC_FOREACH(program, &facts->untraced) {
		struct json_object *item = list_append_object(untraced);
		json_set_id(item, "pid", program->pid);
		put_text_or_null(item, "path", program->path);
		put_text_or_null(item, "reason", program->reason);
	}

	put_number(document, "gap_count", decoder->summary.gaps);
	struct json_object *gaps = put_list(document, "gaps");
	for (size_t i = findings->first_gap; i < decoder->gaps.listed.count; i++)
		gap_to_json(&decoder->gaps.listed.items[i], list_append_object(gaps));
	json_write(&printer->out, document);
	return 0;
}

/* `groups` is NULL to write the report at once. */
static int report_on_trace(struct printer *printer, failure_groups *groups)
{
	struct decoder *decoder = printer->decoder;
	AUTO(findings_free) struct findings findings;
	int r = findings_collect(&findings, decoder, printer->request->last ?: DEFAULT_STEPS, false);
	if (r >= 0 && printer->request->core_path)
		r = registers_read(&findings.ending, decoder, printer->request->core_path);
	if (r < 0)
		return r;

	if (printer->request->json)
		return write_json(printer, &findings);
	if (groups)
		return add_to_group(printer, &findings, groups);
	writer_text(&printer->out, decoder->traces_opened > 1 ? "\n" : "");
	return findings_write_text(printer, &findings, &printer->out);
}

int write_report(struct printer *printer)
{
	const struct decode_request *request = printer->request;
	bool is_grouped = request->names_directory && request->decode.inputs.count > 1 && !request->json;
	AUTO(failure_groups_free) failure_groups groups = { 0 };
	int r;
	while ((r = decoder_next_trace(printer->decoder)) > 0 &&
	       (r = report_on_trace(printer, is_grouped ? &groups : NULL)) >= 0)
		continue;
	if (groups.count && r != -ENOMEM)
		failure_groups_write(&groups, &printer->out);
	return r;
}
