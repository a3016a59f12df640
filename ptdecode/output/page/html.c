/* SPDX-License-Identifier: MIT */
/* --format html: the markup, the trace's data as JSON, and the script that shows it. script/data.js has its types. */
#include <inttypes.h>

#include "base/text.h"
#include "ptdecode/output/common/instants.h"
#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/common/script.h"
#include "ptdecode/output/page/ending.h"
#include "ptdecode/output/page/formats.h"
#include "ptdecode/output/page/functions.h"
#include "ptdecode/output/timeline/dropped.h"

EMBED_TEXT(page_html, EMBEDDED_FILE("page/page.html"));
EMBED_TEXT(page_css, EMBEDDED_FILE("page/page.css"));
/* clang-format off */
EMBED_TEXT(page_js,
	EMBEDDED_FILE("common/names.js")
	EMBEDDED_FILE("page/script/dom.js")
	EMBEDDED_FILE("page/script/data.js")
	EMBEDDED_FILE("page/script/format.js")
	EMBEDDED_FILE("page/script/calls.js")
	EMBEDDED_FILE("page/script/state.js")
	EMBEDDED_FILE("page/script/lanes.js")
	EMBEDDED_FILE("page/script/view.js")
	EMBEDDED_FILE("page/script/axis.js")
	EMBEDDED_FILE("page/script/search.js")
	EMBEDDED_FILE("page/script/paint.js")
	EMBEDDED_FILE("page/script/details.js")
	EMBEDDED_FILE("page/script/profile.js")
	EMBEDDED_FILE("page/script/source.js")
	EMBEDDED_FILE("page/script/report.js")
	EMBEDDED_FILE("page/script/summary.js")
	EMBEDDED_FILE("page/script/input.js")
	EMBEDDED_FILE("page/script/address.js")
	EMBEDDED_FILE("page/script/main.js")
);
/* clang-format on */

enum {
	MAX_MARKED_GAPS = 2000,
	MAX_SLICE_TEXT = 192,
	PROFILE_SHARE = 4, /* functions that are not in the timeline may add 1/4 to its size */
};

static const struct timeline_costs costs = {
	.default_budget = 8 * MIB,
	.call_bytes = 40,
	.name_bytes = PAGE_FUNCTION_BYTES,
	.thread_bytes = 128,
	.instant_bytes = 128,
	.field_bytes = 32,
	.times_all_calls = true,
};

struct html_page {
	const struct decoder *decoder;
	struct writer *out;
	struct timeline_plan plan;
	struct profile profile;
	struct json_object *gap_marks;
	uint64_t unmarked_gaps;
	struct json_object *instants;
	bool has_slices;
};

static void page_free(struct html_page *page)
{
	timeline_plan_free(&page->plan);
	profile_free(&page->profile);
}

static void write_slice(void *context, const struct slice *slice)
{
	struct html_page *page = context;
	uint64_t numbers[] = { slice->thread_index,        slice->start, slice->length,       slice->level,
			       slice->function_number - 1, slice->flags, slice->instructions, slice->ns };
	char *next = writer_reserve(page->out, MAX_SLICE_TEXT);
	for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++)
		next = append_decimal(stpcpy(next, TAKE_AND_SET(page->has_slices, true) ? "," : ""), numbers[i]);
	page->out->next = next;
}

static void add_mark(struct json_object *marks, const struct call_stack *stack, uint64_t position, const char *text)
{
	struct json_object *mark = list_append_object(marks);
	put_number(mark, "thread", stack->thread->index);
	put_number(mark, "at", position);
	put_text_or_null(mark, "text", text);
}

static void mark_event(void *context, const struct call_stack *stack, const struct flow_event *event, uint64_t position)
{
	struct html_page *page = context;
	if (event->type == FLOW_EVENT_GAP && list_length(page->gap_marks) == MAX_MARKED_GAPS)
		page->unmarked_gaps++;
	else if (event->type == FLOW_EVENT_GAP)
		add_mark(page->gap_marks, stack, position,
			 gap_describe(&(struct gap_record){ .gap = *event->gap, .ip = event->ip }).text);
	if (timeline_takes_instant(&page->plan, page->decoder, stack, event))
		add_mark(page->instants, stack, position, instant_describe(event).text);
}

static void add_axis(struct json_object *data, const struct decoder *decoder, const struct axis *axis)
{
	uint64_t last_time = MAX(decoder->summary.last_time, axis->first_time);
	put_flag(data, "axis_is_time", axis->is_time);
	put_flag(data, "has_time", trace_pt_setup(decoder->trace)->has_time);
	put_number(data, "instructions", axis->instructions);
	put_number(data, "duration_ns", axis->first_time ? last_time - axis->first_time : 0);

	/* As text, since the clock passes what a double holds after 104 days. */
	char origin[sizeof("18446744073709551615")];
	snprintf(origin, sizeof(origin), "%" PRIu64, axis->first_time);
	put_text(data, "first_time", origin);
	struct json_object *anchors = put_list(data, "anchors");
	VEC_FOREACH(anchor, &axis->anchors) {
		struct json_object *item = list_append_object(anchors);
		put_number(item, "at", anchor->position);
		put_number(item, "ns", anchor->time - MIN(axis->first_time, anchor->time));
	}
}

static void add_selection(struct json_object *selection, const struct decoder_options *options)
{
	if (options->flow.tid)
		put_number(selection, "tid", (uint64_t)options->flow.tid);
	if (options->flow.from_time || options->flow.to_time) {
		char range[2 * sizeof(struct short_text)];
		snprintf(range, sizeof(range), "%s,%s",
			 options->flow.from_time ? format_time(options->flow.from_time).text : "",
			 options->flow.to_time ? format_time(options->flow.to_time).text : "");
		put_text(selection, "time", range);
	}
	put_untrusted(selection, "function", options->calls.function);
	if (options->calls.depth)
		put_number(selection, "depth", options->calls.depth);
	if (options->calls.min_ns)
		put_text(selection, "min-duration", format_duration(options->calls.min_ns).text);
}

static void add_facts(struct json_object *data, const struct decoder *decoder, const struct axis *axis)
{
	const struct trace_facts *facts = trace_facts(decoder->trace);
	put_text_or_null(data, "title", facts->command ?: facts->path);
	sampled_to_json(decoder, data);
	put_flag(data, "slowed", facts->slowed);
	add_selection(put_object(data, "selection"), decoder->options);

	struct json_object *threads = put_list(data, "threads");
	for (size_t i = 0; i < trace_thread_count(decoder->trace); i++) {
		struct json_object *thread = list_append_object(threads);
		json_set_id(thread, "tid", trace_thread(decoder->trace, i)->tid);
		put_text_or_null(thread, "comm", trace_thread(decoder->trace, i)->comm);
		put_number(thread, "instructions", axis->threads.items[i].instructions);
	}
}

static void add_notice(struct json_object *notices, const char *text)
{
	if (*text)
		list_append(notices, json_object_new_string(text));
}

static void add_notices(struct json_object *notices, const struct html_page *page)
{
	struct dropped_notices dropped = tell_dropped(&page->plan);
	if (decoder_is_sampled(page->decoder))
		add_notice(notices, sampled_notice(page->decoder).text);
	add_notice(notices, dropped.instants);
	add_notice(notices, dropped.calls);
	VEC_FOREACH(group, &page->decoder->gaps.groups)
		add_notice(notices, gap_group_describe(group).text);
}

/* With no "<" in it, no text can end the element that it stands in. */
static int write_data(struct writer *out, struct json_object *data)
{
	const char *text = json_text(data, JSON_C_TO_STRING_PLAIN, NULL);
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

/* The slices are most of a page, so they are written as they are found, as a list of their own. */
static int write_slices(struct html_page *page, struct slices *slices, struct decoder *decoder)
{
	writer_text(page->out, "<script type=\"application/json\" id=\"slices\">[");
	int r = slices_decode(slices, &page->plan, decoder);
	writer_text(page->out, "]</script>\n");
	page->plan.dropped_calls = page->plan.calls - MIN(slices->shown, page->plan.calls);
	return r;
}

int write_html(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(json_object_putp) struct json_object *data = json_new_document();
	AUTO(page_free)
	struct html_page page = { .decoder = decoder,
				  .out = &printer->out,
				  .gap_marks = put_list(data, "gap_marks"),
				  .instants = put_list(data, "remarks") };
	AUTO(axis_free) struct axis axis = { 0 };
	AUTO(slices_free)
	struct slices slices = { .axis = &axis, .context = &page, .show = write_slice, .event = mark_event };
	int r = decoder_next_trace(decoder);
	bool plan_counts = r >= 0 && decoder_counts_with_calls(decoder);
	if (r >= 0)
		r = timeline_make_plan(&page.plan, decoder, &costs, printer->request->max_bytes,
				       plan_counts ? profile_count_observer(&page.profile)
						   : (struct count_observer){ 0 });
	if (r >= 0)
		r = axis_measure(&axis, decoder) ?: page_add_ending(data, printer, &slices);
	if (r < 0)
		return r;

	writer_text(page.out, page_html);
	writer_printf(page.out, "<style>\n%s</style>\n", page_css);
	r = write_slices(&page, &slices, decoder);
	if (r < 0)
		return r;
	page_link_ending(data, &slices);
	add_facts(data, decoder, &axis);
	add_axis(data, decoder, &axis);
	add_notices(put_list(data, "notices"), &page);
	put_number(data, "unmarked_gaps", page.unmarked_gaps);
	put_number(data, "dropped_calls", page.plan.dropped_calls);
	r = (plan_counts ? 0 : profile_add_trace(&page.profile, decoder, true)) ?: page_add_functions(data, &page.profile, &slices, page.plan.budget / PROFILE_SHARE) ?: write_data(page.out, data);

	writer_text(page.out, "<script>\n");
	script_write(page.out, page_js);
	writer_text(page.out, "</script>\n");
	return r;
}
