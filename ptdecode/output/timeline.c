/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/timeline.h"

#include "base/text.h"
#include "ptdecode/output/histogram.h"
#include "ptdecode/output/listing.h"
#include "ptdecode/output/remarks.h"

enum {
	GAP_SHARE = 16, /* one part in so many of the budget */
	REMARK_SHARE = 4,
	HEADER_BYTES = 4 * KIB,
};

struct label_use {
	uint64_t max_weight;
	size_t length; /* 0 for a label that is not used */
};

struct census {
	bool weighs_instructions;
	histogram calls; /* by weight */
	VEC(struct label_use) labels;

	const struct job *job;
	const struct timeline_costs *costs;
	uint64_t remark_room; /* in bytes */
	uint64_t kept_remarks;
	uint64_t dropped_remarks;
};

/* Two for frames with no function, then two for each function: certain and guessed. */
static size_t label_index(const struct frame *frame)
{
	return frame->function ? 2 * ((size_t)frame->function->index + 1) + frame->guessed
			       : frame->origin == FRAME_UNKNOWN_CALLERS;
}

static int count_call(void *context, struct call_stack *stack, struct frame *frame, UNUSED enum frame_end end)
{
	struct census *census = context;
	uint64_t weight = call_weight(stack, frame, census->weighs_instructions);
	struct label_use *label = TABLE_AT(&census->labels, label_index(frame));
	if (!label || !histogram_add(&census->calls, weight))
		return -ENOMEM;
	label->max_weight = MAX(label->max_weight, weight);
	label->length = label->length ?: strnlen(frame_name(frame), LISTING_MAX_NAME) + sizeof(GUESSED_MARK);
	return 0;
}

static bool is_shown_remark(const struct job *job, const struct call_stack *stack, const struct flow_event *event)
{
	return is_remark(event) && follow_is_within_selection(job, stack);
}

/* The first ones are kept, so that those that are shown have none missing between them. */
static int count_remark(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct census *census = context;
	if (!is_shown_remark(census->job, stack, event))
		return 0;

	size_t fields = event->type == FLOW_EVENT_ASIDE ? event->aside->field_count : 0;
	uint64_t cost = census->costs->remark_bytes + fields * census->costs->field_bytes;
	if (census->dropped_remarks || cost > census->remark_room) {
		census->dropped_remarks++;
	} else {
		census->kept_remarks++;
		census->remark_room -= cost;
	}
	return 0;
}

static void plan_remarks(struct timeline_plan *plan, const struct census *census, uint64_t budget)
{
	plan->remarks_left = census->kept_remarks;
	if (!census->dropped_remarks)
		return;
	snprintf(plan->remark_notice, sizeof(plan->remark_notice),
		 "dropped the last %s of %s markers and events to stay under %s; see more with --time or --max-size",
		 format_count(census->dropped_remarks).text,
		 format_count(census->kept_remarks + census->dropped_remarks).text, format_size(budget).text);
	tell_user("%s", plan->remark_notice);
}

static int choose_threshold(struct timeline_plan *plan, const struct census *census, const struct timeline_costs *costs,
			    uint64_t budget)
{
	AUTO(freep) uint64_t *bytes = calloc(census->calls.count + 1, sizeof(*bytes));
	if (!bytes)
		return -ENOMEM;
	VEC_FOREACH(label, &census->labels)
		if (label->length)
			bytes[histogram_bucket(label->max_weight)] += 2 * label->length + costs->name_bytes;

	uint64_t spent = 0;
	for (size_t bucket = census->calls.count; bucket-- > 0;) {
		uint64_t calls = census->calls.items[bucket];
		spent += bytes[bucket] + calls * costs->call_bytes;
		if (spent > budget && !plan->min_weight)
			plan->min_weight = histogram_bucket_start(bucket + 1);
		plan->calls += calls;
		plan->dropped_calls += plan->min_weight ? calls : 0;
	}
	return 0;
}

int timeline_make_plan(struct timeline_plan *ret, struct job *job, const struct timeline_costs *costs)
{
	uint64_t budget = job->request->max_bytes ?: costs->default_budget;
	*ret = (struct timeline_plan){ .gap_bytes = budget / GAP_SHARE };

	struct census census = { .weighs_instructions = !job_has_fine_time(job),
				 .job = job,
				 .costs = costs,
				 .remark_room = budget / REMARK_SHARE };
	int r = follow_calls(job, &(struct follow_options){ .observer = { &census, NULL, count_call, count_remark },
							    .wants_time = true });
	uint64_t fixed = HEADER_BYTES + trace_thread_count(job->trace) * costs->thread_bytes +
			 (job->gaps.count ? ret->gap_bytes : 0) + (budget / REMARK_SHARE - census.remark_room);
	if (r >= 0)
		plan_remarks(ret, &census, budget);
	if (r >= 0)
		r = choose_threshold(ret, &census, costs, budget - MIN(fixed, budget));
	VEC_FREE(&census.calls);
	VEC_FREE(&census.labels);
	if (r < 0 || !ret->dropped_calls)
		return r;

	snprintf(ret->notice, sizeof(ret->notice),
		 "dropped the shortest %s of %s calls%s%s to stay under %s; see more with --time, --function or "
		 "--max-size",
		 format_count(ret->dropped_calls).text, format_count(ret->calls).text,
		 census.weighs_instructions ? "" : ", all under ",
		 census.weighs_instructions ? "" : format_duration(ret->min_weight).text, format_size(budget).text);
	tell_user("%s", ret->notice);
	return 0;
}

int timeline_follow(const struct timeline_plan *plan, struct job *job, struct call_observer observer)
{
	return follow_calls(job, &(struct follow_options){ .observer = observer,
							   .wants_time = true,
							   .is_extra_pass = true,
							   .min_weight = plan->min_weight });
}

bool timeline_takes_remark(struct timeline_plan *plan, const struct job *job, const struct call_stack *stack,
			   const struct flow_event *event)
{
	bool takes = plan->remarks_left && is_shown_remark(job, stack, event);
	plan->remarks_left -= takes;
	return takes;
}

uint32_t timeline_label(struct timeline_labels *labels, const struct frame *frame, char **ret_text)
{
	*ret_text = NULL;
	uint32_t *number = TABLE_AT(&labels->numbers, label_index(frame));
	if (!number || *number)
		return number ? *number : 0;

	const char *name = frame_name(frame);
	if (asprintf(ret_text, "%.*s%s", (int)text_fitting(name, LISTING_MAX_NAME), name,
		     frame->function && frame->guessed ? GUESSED_MARK : "") < 0) {
		*ret_text = NULL;
		return 0;
	}
	return *number = ++labels->count;
}
