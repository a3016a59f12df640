/* SPDX-License-Identifier: MIT */
#include "ptdecode/analysis/timeline/timeline.h"

#include "ptdecode/analysis/profile/histogram.h"

enum {
	GAP_SHARE = 16, /* gaps get 1/16 of the budget, and instants up to 1/4 */
	INSTANT_SHARE = 4,
	HEADER_BYTES = 4 * KIB,
};

#define KEPT_MARGIN 1.2
#define KEPT_HEAD_START 0.05

/* What the first pass learns of the size of the whole timeline. */
struct timeline_sizes {
	histogram calls; /* by weight */

	struct timeline_plan *plan;
	const struct decoder *decoder;
	const struct timeline_costs *costs;
	uint64_t instant_room; /* in bytes */
	struct flow_call_filter filter;
	struct flow_call_filter keep_filter;
};

static bool count_weight(struct timeline_sizes *sizes, const struct frame *frame, uint64_t weight, uint64_t calls)
{
	struct label_use *label = TABLE_AT(&sizes->plan->labels, timeline_label_index(frame));
	if (!label || !histogram_add(&sizes->calls, weight, calls))
		return false;
	label->calls += calls;
	label->max_weight = MAX(label->max_weight, weight);
	if (UNLIKELY(!label->length)) {
		struct frame named = { .function = frame->function, .origin = frame->origin };
		label->function = frame->function;
		label->length = strnlen(frame_name(&named), TIMELINE_MAX_NAME) + sizeof(GUESSED_MARK);
	}
	return true;
}

static int count_call(void *context, struct call_stack *stack, struct frame *frame, UNUSED enum frame_end end)
{
	struct timeline_sizes *sizes = context;
	return count_weight(sizes, frame, call_weight(stack, frame, sizes->plan->weighs_instructions), 1) ? 0 : -ENOMEM;
}

static inline bool count_weights(struct timeline_sizes *sizes, const struct flow_calls *calls, uint32_t function,
				 uint64_t weight, uint64_t count)
{
	/* Nearly every call is no heavier than an earlier one of its function, so its bucket exists. */
	size_t label = timeline_function_label_index(function);
	if (UNLIKELY(label >= sizes->plan->labels.count || !sizes->plan->labels.items[label].length ||
		     weight > sizes->plan->labels.items[label].max_weight))
		return count_weight(sizes, &(struct frame){ .function = calls->functions[function] }, weight, count);
	sizes->plan->labels.items[label].calls += count;
	sizes->calls.items[histogram_bucket(weight)] += count;
	return true;
}

static int count_whole_calls(void *context, UNUSED struct call_stack *stack, const struct flow_calls *calls)
{
	struct timeline_sizes *sizes = context;
	bool weighs_instructions = sizes->plan->weighs_instructions;
	for (size_t i = 0; i < calls->count; i++)
		if (!count_weights(sizes, calls, calls->items[i].function,
				   whole_call_weight(&calls->items[i], weighs_instructions), 1))
			return -ENOMEM;
	return 0;
}

/* The calls that were not listed are sure to be dropped, or else weigh nothing. */
static int count_tallies(void *context, UNUSED const struct call_stack *stack, const struct flow_calls *calls)
{
	for (const struct flow_tally *tally = calls->tallies; tally < calls->tallies + calls->count; tally++)
		if (!count_weights(context, calls, tally->function, 0, tally->unlisted_calls))
			return -ENOMEM;
	return 0;
}

static bool is_shown_instant(const struct decoder *decoder, const struct call_stack *stack,
			     const struct flow_event *event)
{
	return is_instant(event) && is_within_selection(decoder, stack);
}

/* The first ones are kept, so that those that are shown have none missing between them. */
static int count_instant(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct timeline_sizes *sizes = context;
	if (!is_shown_instant(sizes->decoder, stack, event))
		return 0;

	size_t fields = event->type == FLOW_EVENT_CPU_RECORD ? event->cpu_record->field_count : 0;
	uint64_t cost = sizes->costs->instant_bytes + fields * sizes->costs->field_bytes;
	if (sizes->plan->dropped_instants || cost > sizes->instant_room) {
		sizes->plan->dropped_instants++;
	} else {
		sizes->plan->kept_instants++;
		sizes->instant_room -= cost;
	}
	return 0;
}

/* Takes calls from the longest down, until the budget is spent. A name is paid for with its longest call. */
static int choose_threshold(struct timeline_plan *plan, const struct timeline_sizes *sizes,
			    const struct timeline_costs *costs, uint64_t budget)
{
	AUTO(freep) uint64_t *bytes = calloc(sizes->calls.count + 1, sizeof(*bytes));
	if (!bytes)
		return -ENOMEM;
	VEC_FOREACH(label, &sizes->plan->labels)
		if (label->length)
			bytes[histogram_bucket(label->max_weight)] += 2 * label->length + costs->name_bytes;

	uint64_t spent = 0;
	for (size_t bucket = sizes->calls.count; bucket-- > 0;) {
		uint64_t calls = sizes->calls.items[bucket];
		spent += bytes[bucket] + calls * costs->call_bytes;
		if (spent > budget && !plan->min_weight)
			plan->min_weight = histogram_bucket_start(bucket + 1);
		plan->calls += calls;
		plan->dropped_calls += plan->min_weight ? calls : 0;
	}
	return 0;
}

struct flow_call_filter timeline_filter(const struct timeline_plan *plan, uint64_t min_weight)
{
	if (plan->weighs_instructions)
		return (struct flow_call_filter){ .min_ns = 1,
						  .min_instructions = (uint32_t)MIN(min_weight, UINT32_MAX) };
	return (struct flow_call_filter){ .min_ns = plan->times_all_calls ? MIN(min_weight, 1U) : min_weight,
					  .min_instructions = UINT32_MAX };
}

/* The least weight, other than 0, of which no more than `most` calls have been seen. */
static uint64_t weight_for_calls(const histogram *calls, uint64_t most)
{
	uint64_t seen = 0;
	for (size_t bucket = calls->count; bucket-- > 0;)
		if ((seen += calls->items[bucket]) > most)
			return histogram_bucket_start(bucket + 1);
	return 1;
}

/*
 * The threshold only rises, so lighter calls need not be listed from here on. Fewer are kept for the next pass: those
 * that will be shown if the rest of the trace is anything like this part. Where that is wrong, it decodes again.
 */
static void raise_filters(void *context, uint64_t done_bytes, uint64_t total_bytes)
{
	struct timeline_sizes *sizes = context;
	uint64_t most = sizes->plan->budget / sizes->costs->call_bytes;
	double share = MIN(KEPT_MARGIN * ((double)done_bytes / (double)MAX(total_bytes, 1U) + KEPT_HEAD_START), 1.0);
	sizes->filter = timeline_filter(sizes->plan, weight_for_calls(&sizes->calls, most));
	sizes->keep_filter =
		timeline_filter(sizes->plan, weight_for_calls(&sizes->calls, (uint64_t)(share * (double)most)));
}

void timeline_plan_free(struct timeline_plan *plan)
{
	VEC_FREE(&plan->labels);
}

int timeline_make_plan(struct timeline_plan *ret, struct decoder *decoder, const struct timeline_costs *costs,
		       uint64_t max_bytes, struct count_observer counts)
{
	uint64_t budget = max_bytes ?: costs->default_budget;
	*ret = (struct timeline_plan){ .budget = budget,
				       .gap_bytes = budget / GAP_SHARE,
				       .times_all_calls = costs->times_all_calls,
				       .weighs_instructions = !decoder_has_fine_time(decoder) };

	struct timeline_sizes sizes = {
		.plan = ret, .decoder = decoder, .costs = costs, .instant_room = budget / INSTANT_SHARE
	};
	raise_filters(&sizes, 0, 0);
	struct call_pass_options options = {
		.observer = { &sizes, NULL, count_call, count_instant },
		.whole_calls = { .form = FLOW_CALLS_TIMED,
				 .filter = &sizes.filter,
				 .keep_filter = &sizes.keep_filter,
				 .context = &sizes,
				 .calls = count_whole_calls,
				 .tallies = count_tallies,
				 .progress = raise_filters },
		.counts = counts,
		.is_repeated = true,
		.wants_time = true,
	};
	int r = decode_calls(decoder, &options);
	uint64_t fixed = HEADER_BYTES + trace_thread_count(decoder->trace) * costs->thread_bytes +
			 (decoder->gaps.count ? ret->gap_bytes : 0) + (budget / INSTANT_SHARE - sizes.instant_room);
	ret->instants_left = ret->kept_instants;
	if (r >= 0)
		r = choose_threshold(ret, &sizes, costs, budget - MIN(fixed, budget));
	VEC_FREE(&sizes.calls);
	return r;
}

int timeline_decode(const struct timeline_plan *plan, struct decoder *decoder, struct call_observer observer)
{
	struct flow_call_filter filter = timeline_filter(plan, plan->min_weight);
	return decode_calls(decoder,
			    &(struct call_pass_options){ .observer = observer,
							 .whole_calls = { .form = FLOW_CALLS_TIMED, .filter = &filter },
							 .wants_time = true,
							 .is_extra_pass = true,
							 .is_repeated = true,
							 .min_weight = plan->min_weight });
}

bool timeline_takes_instant(struct timeline_plan *plan, const struct decoder *decoder, const struct call_stack *stack,
			    const struct flow_event *event)
{
	bool takes = plan->instants_left && is_shown_instant(decoder, stack, event);
	plan->instants_left -= takes;
	return takes;
}
