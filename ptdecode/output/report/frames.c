/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/report/frames.h"

#include <inttypes.h>
#include <stdio.h>

enum {
	OUTERMOST_FRAMES = 3 /* shown even when the stack is cut short */
};

struct fitted_text report_place(const struct function *function, const struct source_frame *source)
{
	struct fitted_text place = { "" };
	if (source->path && !source->line)
		place = fit_text(basename(source->path), MAX_NAME_WIDTH);
	else if (source->path)
		snprintf(place.text, sizeof(place.text), "%.*s:%" PRIu32, MAX_NAME_WIDTH,
			 fit_text(basename(source->path), MAX_NAME_WIDTH).text, source->line);
	else if (function && function->kind != FUNCTION_UNNAMED && function->kind != FUNCTION_UNKNOWN)
		place = fit_text(basename(image_path(function->image)), MAX_NAME_WIDTH);
	return place;
}

static bool only_starts_thread(const struct ending_frame *frame)
{
	return frame->function &&
	       (function_is_runtime(frame->function) || function_role(frame->function) == ROLE_THREAD_START);
}

size_t count_own_frames(const ending_frames *frames)
{
	size_t count = frames->count;
	if (count > 1 && strcmp(frames->items[count - 2].name, "__libc_start_main") == 0)
		count--; /* _start, even if it was stripped of its name */
	while (count && only_starts_thread(&frames->items[count - 1]))
		count--;
	for (size_t i = 0; i < count; i++)
		if (strcmp(frames->items[i].name, "main") == 0 || strcmp(frames->items[i].name, "main.main") == 0)
			return i + 1;
	return count;
}

static bool same_place(const struct ending_frame *a, const struct ending_frame *b)
{
	return a->function == b->function && a->address == b->address && a->inlined == b->inlined &&
	       a->source.line == b->source.line;
}

static void write_frame(struct writer *out, const struct ending_frame *frame, bool is_marked, int width, uint64_t times)
{
	struct fitted_text place = report_place(frame->function, &frame->source);
	writer_printf(out, "%s %-*s", is_marked ? ">" : " ", *place.text ? width + 2 : 0,
		      fit_name(frame->name, MAX_NAME_WIDTH).text);
	writer_printf(out, "%s%s%s%s", place.text, frame->inlined ? " (inlined)" : "",
		      frame->is_handler ? " (handler)" : "", frame->guessed ? GUESSED_MARK : "");
	if (times > 1)
		writer_printf(out, " (%s frames)", format_count(times).text);
	writer_text(out, "\n");
}

/* Callers of the culprit that were inlined from system headers are hidden: they would crowd out the user's frames. */
static bool is_inlined_from_library(const struct ending_frame *frame, const struct ending_frame *culprit)
{
	return culprit && frame > culprit && frame->inlined && frame->source.path &&
	       path_is_system_header(frame->source.path);
}

void write_frames(struct writer *out, const struct ending_frame *frames, size_t count, const struct stack_style *style)
{
	size_t width = 0;
	for (size_t i = 0; i < count; i++)
		if (!is_inlined_from_library(&frames[i], style->culprit) &&
		    *report_place(frames[i].function, &frames[i].source).text)
			width = MAX(width, strlen(fit_name(frames[i].name, MAX_NAME_WIDTH).text));

	size_t lines = 0;
	uint64_t skipped = 0;
	for (size_t i = 0, end; i < count; i = end) {
		for (end = i + 1; end < count && same_place(&frames[i], &frames[end]);)
			end++;
		uint64_t times =
			end - i + (i < style->omitted_at && style->omitted_at <= end ? style->omitted_frames : 0);
		if (is_inlined_from_library(&frames[i], style->culprit))
			continue;
		if (style->max_lines && lines++ + OUTERMOST_FRAMES >= style->max_lines &&
		    end + OUTERMOST_FRAMES <= count && &frames[i] != style->culprit) {
			skipped += times;
			continue;
		}
		if (skipped)
			writer_printf(out, "  ... %s more\n", format_count(TAKE_AND_SET(skipped, 0)).text);
		write_frame(out, &frames[i], style->marks_culprit && &frames[i] == style->culprit, (int)width, times);
	}
}

void frame_to_json(const struct ending_frame *frame, struct json_object *object)
{
	put_text_or_null(object, "function", frame->name);
	put_text_or_null(object, "image", frame->function ? image_path(frame->function->image) : NULL);
	json_set_address(object, "address", frame->address);
	json_set_source(object, &frame->source);
	put_flag(object, "inlined", frame->inlined);
	put_flag(object, "guessed", frame->guessed);
}

void frames_to_json(const ending_frames *frames, bool may_be_complete, struct json_object *object)
{
	bool complete = may_be_complete;
	struct json_object *names = put_list(object, "stack");
	struct json_object *list = put_list(object, "frames");
	VEC_FOREACH(frame, frames) {
		if (frame->function)
			list_append(names, json_object_new_string(frame->name));
		complete &= !frame->guessed && (frame->function || (frame == frames->items && frames->count > 1));
		frame_to_json(frame, list_append_object(list));
	}
	put_flag(object, "stack_complete", complete);
}

void thread_to_json(const struct trace_thread *thread, struct json_object *object)
{
	json_set_id(object, "pid", thread->pid);
	json_set_id(object, "tid", thread->tid);
	put_text_or_null(object, "comm", thread->comm);
}
