/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/page/ending.h"

#include <inttypes.h>

#include "ptdecode/output/common/source_text.h"
#include "ptdecode/output/report/ending_json.h"
#include "ptdecode/output/report/findings.h"

enum {
	LAST_STEPS = 12,
	SOURCE_CONTEXT_LINES = 7,
};

static int add_report_text(struct json_object *data, const struct printer *printer, const struct findings *findings)
{
	/* A writer that is to keep its last lines holds them in memory, and this one keeps them all. */
	struct printer text = { .request = printer->request, .decoder = printer->decoder };
	int r = writer_open(&text.out, NULL, UINT64_MAX, &text.decoder->error);
	if (r < 0)
		return r;
	text.out.fd = -1;
	r = findings_write_text(&text, findings, &text.out);
	put_member(data, "report_text",
		   json_object_new_string_len(text.out.buffer, (int)(text.out.next - text.out.buffer)));
	free(text.out.buffer);
	return r ?: text.out.failure;
}

static void add_excerpt(struct json_object *data, const struct source_frame *source)
{
	const char *path = source->path;
	uint32_t line = source->line;
	if (!path)
		return;
	struct json_object *sources = get_member(data, "sources", json_type_object);
	struct json_object *lines = get_member(sources, path, json_type_object) ?: put_object(sources, path);
	uint32_t first = line > SOURCE_CONTEXT_LINES ? line - SOURCE_CONTEXT_LINES : 1;
	for (uint32_t number = first; number - first <= 2 * SOURCE_CONTEXT_LINES; number++) {
		char key[sizeof("4294967295")];
		snprintf(key, sizeof(key), "%" PRIu32, number);
		if (get_text(lines, key))
			continue;
		AUTO(freep) char *text = source_text(path, number);
		if (!text)
			break;
		put_text(lines, key, text);
	}
}

static void add_excerpts(struct json_object *data, const struct ending *ending)
{
	put_object(data, "sources");
	VEC_FOREACH(frame, &ending->stack)
		add_excerpt(data, &frame->source);
	VEC_FOREACH(step, &ending->origin.steps)
		add_excerpt(data, &step->source);
	VEC_FOREACH(line, &ending->lines)
		add_excerpt(data, &line->source);
	VEC_FOREACH(other, &ending->others)
		add_excerpt(data, &other->place.source);
}

static bool add_place(struct slices *slices, struct json_object *item, uint32_t thread_index, uint64_t at_instruction)
{
	return item && VEC_PUSH(&slices->places, (struct slice_place){ .thread_index = thread_index,
								       .at_instruction = at_instruction,
								       .note = item });
}

static struct json_object *item_of(const struct json_object *data, const char *key, size_t index)
{
	struct json_object *list = get_member(data, key, json_type_array);
	return index < list_length(list) ? json_object_array_get_idx(list, index) : NULL;
}

static bool add_places(struct json_object *data, const struct ending *ending, struct slices *slices)
{
	bool ok = !ending->thread || ending->is_sampled ||
		  add_place(slices, get_member(data, "thread", json_type_object), ending->thread->index,
			    ending->instructions);
	for (size_t i = 0; ok && i < ending->calls.count; i++) {
		const struct history_step *call = &ending->calls.items[i];
		struct json_object *item = item_of(data, "last_calls", i);
		struct source_frame entry = { 0 };
		if (!function_is_runtime(call->function) && call->function->kind != FUNCTION_PLT_STUB)
			image_source_line(call->function->image, call->function->start, &entry);
		json_set_source(item, &entry);
		add_excerpt(data, &entry);
		ok = add_place(slices, item, ending->thread->index, call->at_instruction);
	}
	for (size_t i = 0; ok && i < ending->lines.count; i++)
		ok = add_place(slices, item_of(data, "last_lines", i), ending->thread->index,
			       ending->lines.items[i].at_instruction);
	for (size_t i = 0; ok && i < ending->others.count; i++)
		ok = add_place(slices, item_of(data, "other_threads", i), ending->others.items[i].thread->index,
			       UINT64_MAX);
	for (size_t i = 0; ok && i < ending->origin.steps.count; i++) {
		const struct origin_step *step = &ending->origin.steps.items[i];
		ok = add_place(slices, item_of(get_member(data, "crash", json_type_object), "origin", i),
			       step->thread_index, step->at_instruction);
	}
	return ok;
}

int page_add_ending(struct json_object *data, const struct printer *printer, struct slices *slices)
{
	AUTO(findings_free) struct findings findings;
	int r = findings_collect(&findings, printer->decoder, LAST_STEPS, true);
	if (r < 0)
		return r;

	const struct ending *ending = &findings.ending;
	ending_to_json(ending, data);
	put_flag(data, "failed", ending_is_failure(ending));
	json_set_id(data, "culprit_frame", ending->culprit ? (int32_t)(ending->culprit - ending->stack.items) : -1);
	slices->failed_thread = ending_is_failure(ending) ? ending->thread : NULL;
	slices->failed_at_instruction = slices->failed_thread ? ending->instructions : 0;
	add_excerpts(data, ending);
	return add_places(data, ending, slices) ? add_report_text(data, printer, &findings) : -ENOMEM;
}

void page_link_ending(struct json_object *data, const struct slices *slices)
{
	VEC_FOREACH(found, &slices->places) {
		if (!found->has_position)
			continue;
		struct json_object *item = found->note, *place = put_object(item, "place");
		put_number(place, "thread", found->thread_index);
		put_number(place, "at", found->position);
		put_number(place, "slice", found->slice_number);

		/* A call of a function that has no source leads to the line that made it. */
		struct source_frame caller;
		bool is_call = get_member(item, "depth", json_type_int);
		if (is_call && !get_text(item, "file") && found->call_image &&
		    image_source_line(found->call_image, found->call_address, &caller)) {
			json_set_source(item, &caller);
			add_excerpt(data, &caller);
		}
	}
}
