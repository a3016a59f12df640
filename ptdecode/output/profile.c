/* SPDX-License-Identifier: MIT */
/* --format profile */
#include "ptdecode/output/profile.h"

#include "base/table.h"
#include "base/text.h"
#include "ptdecode/output/follow.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/sampled.h"

static struct profile_row *row_of(struct profile *profile, const struct function *function)
{
	struct profile_row *row = TABLE_AT(&profile->rows, function ? (size_t)function->index + 1 : 0);
	if (row)
		row->function = function;
	return row;
}

/* A function is called whenever its first instruction runs, unless a loop of its own led there. */
static int count_block(void *context, const struct flow_block *block, uint64_t executed, uint64_t taken)
{
	const struct function *function = block->function->whole;
	struct profile_row *row = row_of(context, function);
	if (!row)
		return -ENOMEM;

	row->instructions += executed * block->instructions;
	if (function->kind == FUNCTION_UNKNOWN)
		return 0;
	uint64_t entry = function->start + block->mapping->bias;
	if (block->ip == entry)
		row->calls += executed;
	if (block->branch == FLOW_JUMP && block->target == entry)
		row->calls -= executed;
	if (block->branch == FLOW_CONDITIONAL && block->target == entry)
		row->calls -= taken;
	return 0;
}

static int note_space(void *context, const struct flow_run *run)
{
	((struct profile *)context)->space = run->space;
	return 0;
}

static int count_pebs(void *context, const struct flow_event *event)
{
	struct profile *profile = context;
	return pebs_add(&profile->pebs, profile->space, event);
}

static int count_frame(void *context, UNUSED struct call_stack *stack, struct frame *frame, UNUSED enum frame_end end)
{
	struct profile *profile = context;
	if (!frame->function && !profile->is_sampled)
		return 0;
	struct profile_row *row = row_of(profile, frame->function);
	if (!row)
		return -ENOMEM;
	row->instructions += frame->own_instructions;
	row->calls += frame->origin != FRAME_FOUND;
	return 0;
}

static int count_selected_pebs(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct profile *profile = context;
	return event->type == FLOW_EVENT_ASIDE && follow_is_within_selection(profile->job, stack)
		       ? pebs_add(&profile->pebs, stack->space, event)
		       : 0;
}

int profile_add_trace(struct profile *profile, struct job *job, bool is_extra_pass)
{
	const struct call_selection *selection = &job->request->calls;
	profile->job = job;
	profile->is_sampled = job_is_sampled(job);
	if (selection->function || selection->depth || selection->min_ns || profile->is_sampled) {
		struct call_observer observer = { profile, NULL, count_frame, count_selected_pebs };
		return follow_calls(job,
				    &(struct follow_options){ .observer = observer, .is_extra_pass = is_extra_pass });
	}

	struct flow_sink sink = {
		.detail = FLOW_COUNTS,
		.wants_functions = true,
		.context = profile,
		.run = note_space,
		.event = count_pebs,
		.count = count_block,
	};
	return (is_extra_pass ? job_look : job_decode)(job, NULL, &sink);
}

const char *profile_name(const struct function *function)
{
	return frame_name(&(struct frame){ .function = function });
}

int compare_functions(const struct function *a, const struct function *b)
{
	if (!a || !b)
		return !a - !b;
	return strcmp(function_name(a), function_name(b))
		       ?: strcmp(image_path(a->image), image_path(b->image)) ?: COMPARE(a->start, b->start);
}

static int busiest_first(const void *first, const void *second)
{
	const struct profile_row *a = first, *b = second;
	return COMPARE(b->instructions, a->instructions) ?: compare_functions(a->function, b->function);
}

uint64_t profile_sort(struct profile *profile)
{
	size_t kept = 0;
	uint64_t instructions = 0;
	VEC_FOREACH(row, &profile->rows) {
		/* A jump to the entry just before a gap has no entry to cancel. */
		if ((int64_t)row->calls < 0)
			row->calls = 0;
		instructions += row->instructions;
		if (row->instructions)
			profile->rows.items[kept++] = *row;
	}
	profile->rows.count = kept;
	VEC_SORT(&profile->rows, busiest_first);
	return instructions;
}

void profile_to_json(const struct profile *profile, struct json_object *document)
{
	struct json_object *functions = json_set_array(document, "functions");
	VEC_FOREACH(row, &profile->rows) {
		struct json_object *item = json_append_object(functions);
		json_set_text(item, "name", profile_name(row->function));
		json_set_text(item, "image", row->function ? image_path(row->function->image) : NULL);
		if (!profile->is_sampled)
			json_set_count(item, "calls", row->calls);
		json_set_count(item, profile->is_sampled ? "samples" : "instructions", row->instructions);
	}
}

void profile_free(struct profile *profile)
{
	VEC_FREE(&profile->rows);
	pebs_free(&profile->pebs);
}

static void write_row(struct writer *out, const struct profile *profile, const struct profile_row *row, uint64_t total)
{
	const struct function *function = row->function;
	bool is_unknown = !function || function->kind == FUNCTION_UNKNOWN;
	writer_printf(out, "%15s %6.2f%%", format_count(row->instructions).text,
		      100.0 * (double)row->instructions / (double)total);
	if (!profile->is_sampled)
		writer_printf(out, " %13s", is_unknown ? "?" : format_count(row->calls).text);

	bool names_file = is_unknown || function->kind == FUNCTION_UNNAMED;
	writer_printf(out, "  %s%s%s\n", profile_name(function), names_file ? "" : "  ",
		      names_file ? "" : basename(image_path(function->image)));
}

static void write_table(struct writer *out, const struct profile *profile, uint64_t total)
{
	if (profile->is_sampled)
		writer_printf(out, "%15s %7s  %s\n", "samples", "share", "function");
	else
		writer_printf(out, "%15s %7s %13s  %s\n", "instructions", "share", "calls", "function");
	VEC_FOREACH(row, &profile->rows)
		write_row(out, profile, row, total);
}

int write_profile(struct job *job)
{
	AUTO(profile_free) struct profile profile = { 0 };
	int r;
	while ((r = job_next_trace(job)) > 0 && (r = profile_add_trace(&profile, job, false)) >= 0)
		continue;
	if (r < 0)
		return r;

	uint64_t total = profile_sort(&profile);
	if (!job->request->json) {
		if (profile.is_sampled)
			tell_user("%s", sampled_notice(job).text);
		write_table(&job->out, &profile, total);
		return pebs_write_tables(&profile.pebs, &job->out);
	}
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	sampled_to_json(job, document);
	json_set_count(document, job_unit(job), total);
	profile_to_json(&profile, document);
	gap_log_to_json(&job->gaps, document);
	r = pebs_to_json(&profile.pebs, document);
	if (r >= 0)
		json_write(&job->out, document);
	return r;
}
