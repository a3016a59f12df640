/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/profile/profile.h"

#include "base/table.h"
#include "ptdecode/decoder/selection.h"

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
	return event->type == FLOW_EVENT_CPU_RECORD && is_within_selection(profile->decoder, stack)
		       ? pebs_add(&profile->pebs, stack->space, event)
		       : 0;
}

int profile_add_trace(struct profile *profile, struct decoder *decoder, bool is_extra_pass)
{
	const struct call_selection *selection = &decoder->options->calls;
	profile->decoder = decoder;
	profile->is_sampled = decoder_is_sampled(decoder);
	if (selection->function || selection->depth || selection->min_ns || profile->is_sampled) {
		struct call_observer observer = { profile, NULL, count_frame, count_selected_pebs };
		return decode_calls(
			decoder, &(struct call_pass_options){ .observer = observer, .is_extra_pass = is_extra_pass });
	}

	struct flow_sink sink = {
		.detail = FLOW_COUNTS,
		.wants_functions = true,
		.context = profile,
		.run = note_space,
		.event = count_pebs,
		.count = count_block,
	};
	return (is_extra_pass ? decoder_extra_pass : decoder_decode)(decoder, NULL, &sink);
}

struct count_observer profile_count_observer(struct profile *profile)
{
	return (struct count_observer){ profile, count_block };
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
		/* count_block() subtracts a jump to the entry, which goes below 0 if a gap then hides the entry. */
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

void profile_free(struct profile *profile)
{
	VEC_FREE(&profile->rows);
	pebs_free(&profile->pebs);
}
