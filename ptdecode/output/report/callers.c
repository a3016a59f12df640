/* SPDX-License-Identifier: MIT */
/* --format callers */
#include "ptdecode/analysis/profile/callers.h"
#include "ptdecode/output/report/formats.h"
#include "ptdecode/output/report/frames.h"

static void write_text(const struct callers *callers, struct writer *out)
{
	VEC_FOREACH(stack, &callers->stacks) {
		writer_printf(out, "%s%s call%s (%.1f%%)\n", stack == callers->stacks.items ? "" : "\n",
			      format_count(stack->calls).text, stack->calls == 1 ? "" : "s",
			      100.0 * (double)stack->calls / (double)callers->calls);
		size_t count = stack->is_cut ? 0 : count_own_frames(&stack->frames);
		write_frames(out, stack->frames.items, count ?: stack->frames.count, &(struct stack_style){ 0 });
		writer_text(out, stack->is_cut ? "  ...\n" : "");
	}
	if (callers->unlisted_calls)
		writer_printf(out, "\n%s more calls, from too many stacks to list: use --depth\n",
			      format_count(callers->unlisted_calls).text);
}

static void write_json(const struct callers *callers, struct printer *printer)
{
	AUTO(json_object_putp) struct json_object *document = json_new_document();
	put_untrusted(document, "function", printer->decoder->options->calls.function);
	put_number(document, "calls", callers->calls);
	put_number(document, "unlisted_calls", callers->unlisted_calls);
	struct json_object *list = put_list(document, "callers");
	VEC_FOREACH(stack, &callers->stacks) {
		struct json_object *item = list_append_object(list);
		put_number(item, "calls", stack->calls);
		frames_to_json(&stack->frames, !stack->is_cut, item);
	}
	gap_log_to_json(&printer->decoder->gaps, document);
	json_write(&printer->out, document);
}

int write_callers(struct printer *printer)
{
	AUTO(callers_free) struct callers callers = { 0 };
	int r = callers_find(&callers, printer->decoder);
	if (r < 0)
		return r;
	if (printer->request->json)
		write_json(&callers, printer);
	else
		write_text(&callers, &printer->out);
	return 0;
}
