/* SPDX-License-Identifier: MIT */
/* --format html: page.html and page.js, with the trace's data between them as JSON. */
#include "ptdecode/output/format.h"
#include "ptdecode/output/profile.h"
#include "ptdecode/output/remarks.h"
#include "ptdecode/output/sampled.h"
#include "ptdecode/output/source_text.h"
#include "ptdecode/output/story.h"
#include "ptdecode/output/timeline.h"

#define EMBED_TEXT(name, path)                                                                   \
	__asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
	extern const char(name)[] __attribute__((visibility("hidden")))

EMBED_TEXT(page_html, "ptdecode/output/page.html");
EMBED_TEXT(page_js, "ptdecode/output/page.js");

enum {
	LAST_STEPS = 12,
	SOURCE_CONTEXT_LINES = 7,
	MAX_PROFILE_ROWS = 2000,
	MAX_MARKED_GAPS = 2000,
	MAX_SLICE_TEXT = 128,
};

static const struct timeline_costs costs = {
	.default_budget = 8 * MIB,
	.call_bytes = 40,
	.name_bytes = 4,
	.thread_bytes = 128,
	.remark_bytes = 128,
	.field_bytes = 32,
};

struct page {
	const struct job *job;
	struct timeline_plan *plan;
	struct writer *out;
	bool has_fine_time; /* else the axis counts each thread's instructions */
	uint64_t first_time;
	struct timeline_labels labels;
	struct json_object *names;
	struct json_object *gap_marks;
	struct json_object *remarks;
	bool has_slices;
};

static uint64_t position_of(const struct page *page, uint64_t time, uint64_t instructions)
{
	return page->has_fine_time ? time - MIN(page->first_time, time) : instructions;
}

/* Five numbers: thread, start, length, level and name. */
static int write_slice(void *context, struct call_stack *stack, struct frame *frame, UNUSED enum frame_end end)
{
	struct page *page = context;
	AUTO(freep) char *new_label = NULL;
	uint32_t label = timeline_label(&page->labels, frame, &new_label);
	if (!label)
		return -ENOMEM;
	if (new_label)
		json_object_array_add(page->names, json_object_new_string(new_label));

	uint64_t start = position_of(page, frame->start_time, frame->start_instructions);
	uint64_t numbers[] = { stack->thread->index, start, position_of(page, stack->time, stack->instructions) - start,
			       (uint64_t)frame->level, label - 1 };
	char *next = writer_reserve(page->out, MAX_SLICE_TEXT);
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
		next = put_decimal(stpcpy(next, TAKE_AND_SET(page->has_slices, true) ? "," : ""), numbers[i]);
	page->out->next = next;
	return 0;
}

static void add_mark(const struct page *page, struct json_object *marks, const struct call_stack *stack,
		     const char *text)
{
	struct json_object *mark = json_append_object(marks);
	json_set_count(mark, "thread", stack->thread->index);
	json_set_count(mark, "at", position_of(page, stack->time, stack->instructions));
	json_set_text(mark, "text", text);
}

static int mark_event(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct page *page = context;
	if (event->type == FLOW_EVENT_GAP && json_object_array_length(page->gap_marks) < MAX_MARKED_GAPS)
		add_mark(page, page->gap_marks, stack,
			 gap_describe(&(struct gap_record){ .gap = *event->gap, .ip = event->ip }).text);
	if (timeline_takes_remark(page->plan, page->job, stack, event))
		add_mark(page, page->remarks, stack, remark_describe(event).text);
	return 0;
}

static int write_timeline(struct job *job, struct json_object *data, struct timeline_plan *plan)
{
	struct page page = {
		.job = job,
		.plan = plan,
		.out = &job->out,
		.has_fine_time = job_has_fine_time(job),
		.first_time = job->summary.first_time,
		.names = json_set_array(data, "names"),
		.gap_marks = json_set_array(data, "gap_marks"),
		.remarks = json_set_array(data, "remarks"),
	};
	json_set_flag(data, "axis_is_time", page.has_fine_time);

	writer_text(page.out, "<script type=\"application/json\" id=\"slices\">[");
	int r = timeline_follow(plan, job,
				(struct call_observer){ .context = &page, .leave = write_slice, .event = mark_event });
	writer_text(page.out, "]</script>\n");
	VEC_FREE(&page.labels.numbers);
	return r;
}

static void add_notice(struct json_object *notices, const char *text)
{
	json_object_array_add(notices, json_object_new_string(text));
}

static void add_facts(struct json_object *data, const struct job *job, const struct timeline_plan *plan)
{
	const struct trace_facts *facts = trace_facts(job->trace);
	json_set_text(data, "title", facts->command ?: facts->path);
	sampled_to_json(job, data);
	json_set_count(data, job_unit(job), job->summary.instructions);
	json_set_count(data, "duration_ns", job->summary.last_time - job->summary.first_time);
	json_set_flag(data, "slowed", facts->slowed);

	struct json_object *threads = json_set_array(data, "threads");
	for (size_t i = 0; i < trace_thread_count(job->trace); i++) {
		struct json_object *thread = json_append_object(threads);
		json_set_id(thread, "tid", trace_thread(job->trace, i)->tid);
		json_set_text(thread, "comm", trace_thread(job->trace, i)->comm);
	}

	struct json_object *notices = json_set_array(data, "notices");
	if (job_is_sampled(job))
		add_notice(notices, sampled_notice(job).text);
	if (*plan->remark_notice)
		add_notice(notices, plan->remark_notice);
	if (plan->dropped_calls)
		add_notice(notices, plan->notice);
	VEC_FOREACH(group, &job->gaps.groups)
		add_notice(notices, gap_group_describe(group).text);
}

static int add_story(struct json_object *data, struct job *job)
{
	AUTO(story_free) struct story story;
	int r = story_tell(&story, job, LAST_STEPS, true);
	if (r < 0)
		return r;
	story_to_json(&story, data);

	struct json_object *lines = json_set_array(data, "source");
	if (!story.culprit || !story.end || !story.end->crashed)
		return 0;
	const struct source_frame *place = &story.culprit->source;
	uint32_t first = place->line > SOURCE_CONTEXT_LINES ? place->line - SOURCE_CONTEXT_LINES : 1;
	for (uint32_t number = first; number - first <= 2 * SOURCE_CONTEXT_LINES; number++) {
		AUTO(freep) char *text = source_text(place->path, number);
		if (!text)
			break;
		struct json_object *line = json_append_object(lines);
		json_set_count(line, "line", number);
		json_set_text(line, "text", text);
	}
	return 0;
}

static int add_profile(struct json_object *data, struct job *job)
{
	AUTO(profile_free) struct profile profile = { 0 };
	int r = profile_add_trace(&profile, job, true);
	json_set_count(data, "profile_total", profile_sort(&profile));
	json_set_count(data, "function_count", profile.rows.count);
	profile.rows.count = MIN(profile.rows.count, (size_t)MAX_PROFILE_ROWS);
	profile_to_json(&profile, data);
	return r;
}

/* With no "<" in it, no text can end the element that it stands in. */
static int write_data(struct writer *out, struct json_object *data)
{
	const char *text = json_object_to_json_string_ext(data, JSON_C_TO_STRING_PLAIN);
	if (!text)
		return -ENOMEM;

	writer_text(out, "<script type=\"application/json\" id=\"data\">");
	for (const char *bracket; (bracket = strchr(text, '<')); text = bracket + 1) {
		writer_bytes(out, text, (size_t)(bracket - text));
		writer_text(out, "\\u003c");
	}
	writer_text(out, text);
	writer_text(out, "</script>\n");
	return 0;
}

int write_html(struct job *job)
{
	struct timeline_plan plan;
	int r = job_next_trace(job);
	if (r >= 0)
		r = timeline_make_plan(&plan, job, &costs);
	if (r < 0)
		return r;

	AUTO(json_object_putp) struct json_object *data = json_new_document();
	add_facts(data, job, &plan);
	r = add_story(data, job) ?: add_profile(data, job);
	if (r < 0)
		return r;

	writer_text(&job->out, page_html);
	r = write_timeline(job, data, &plan) ?: write_data(&job->out, data);
	writer_printf(&job->out, "<script>\n%s</script>\n", page_js);
	return r;
}
