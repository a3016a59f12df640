/* SPDX-License-Identifier: MIT */
/*
 * Gives each logged transfer its time, and gathers the whole calls.
 *
 * A call that returns within one segment needs nothing from the stack beneath it, so any thread can work it out. The
 * transfers are listed as briefs. Those that are unusual, or that begin or end a call that is not whole, are shown as
 * transfers. What lies between those becomes FLOW_EVENT_CALLS.
 */
#include "base/macro.h"
#include "ptdecode/flow/calls/timer.h"
#include "ptdecode/flow/fast/fast.h"
#include "ptdecode/flow/fast/lister.h"

enum {
	/* Briefs take more memory than steps, and count instructions in 32 bits. CPUs write far shorter segments. */
	MAX_GATHERED_STEPS = 1 << 17,
	MAX_GATHERED_INSTRUCTIONS = INT32_MAX,

	/* Checking one return costs as much as passing so many briefs to check them all. */
	BRIEFS_PER_CHECK = 32,
	FREE_CHECKS = 4,
};

struct fast_resolver {
	const struct segment_result *in;
	struct segment_result *out;
	enum flow_call_form form;
	size_t next_range;
	uint64_t shown_time;         /* of the last event in `out` */
	uint32_t shown_instructions; /* up to the last brief that was shown */

	struct span span;
	VEC(size_t) open_calls; /* indexes of briefs, the last first */
	struct call_timer timer;
	struct lister lister;
};

#define KEEP(resolver, list, ...) ((resolver)->out->out_of_memory |= !VEC_PUSH(&(resolver)->out->list, __VA_ARGS__))

struct fast_resolver *fast_resolver_new(void)
{
	/* Most of the lister's tables are never touched. */
	struct fast_resolver *resolver = malloc(sizeof(*resolver));
	if (resolver)
		memset(resolver, 0, offsetof(struct fast_resolver, lister.ticks));
	return resolver;
}

void fast_resolver_free(struct fast_resolver *resolver)
{
	if (!resolver)
		return;
	VEC_FREE(&resolver->open_calls);
	timer_free(&resolver->timer);
	lister_free(&resolver->lister);
	free(resolver);
}

static void add_event(struct fast_resolver *resolver, struct flow_event event)
{
	KEEP(resolver, events, (struct result_event){ resolver->out->transfers.count, event });
	resolver->shown_time = event.time;
}

static void show_time(struct fast_resolver *resolver, uint64_t time)
{
	if (time > resolver->shown_time)
		add_event(resolver, (struct flow_event){ .type = FLOW_EVENT_TIME, .time = time });
}

static inline uint64_t time_of(const struct fast_resolver *resolver, size_t index)
{
	return resolver->lister.has_time ? span_time(&resolver->span, index) : resolver->lister.time;
}

/* Returns the instructions from the last brief that was shown up to this one. */
static uint32_t show_up_to(struct fast_resolver *resolver, size_t index)
{
	uint32_t instructions = span_instructions(&resolver->span, index);
	return instructions - TAKE_AND_SET(resolver->shown_instructions, instructions);
}

static void show_transfer(struct fast_resolver *resolver, size_t index)
{
	struct flow_transfer transfer = span_transfer(&resolver->span, resolver->in, index);
	transfer.instructions = show_up_to(resolver, index);
	show_time(resolver, time_of(resolver, index));
	KEEP(resolver, transfers, transfer);
}

static void add_call_group(struct fast_resolver *resolver, enum flow_event_type type, struct result_calls group,
			   uint64_t time)
{
	add_event(resolver,
		  (struct flow_event){ .type = type, .time = time, .value = resolver->out->call_groups.count });
	KEEP(resolver, call_groups, group);
}

/* Shows the briefs from `first` up to `end`, which hold only whole calls. */
static void show_calls(struct fast_resolver *resolver, size_t first, size_t end)
{
	struct lister *lister = &resolver->lister;
	struct segment_result *out = resolver->out;
	if (first == end)
		return;

	struct result_calls group = {
		.first = resolver->form == FLOW_CALLS_BRIEF ? lister->first + first : out->calls.count,
		.calls = { .from = span_transfer(&resolver->span, resolver->in, first).from,
			   .start_time = time_of(resolver, first),
			   .start_instructions = resolver->shown_instructions,
			   .count = end - first },
	};
	group.calls.instructions = show_up_to(resolver, end - 1);
	group.calls.own_instructions = flow_brief_instructions(&resolver->span.briefs[first]);
	if (resolver->form == FLOW_CALLS_TIMED && !out->out_of_memory)
		out->out_of_memory = !timer_add(&resolver->timer, &resolver->span, first, end,
						resolver->in->call_filter, &group.calls, out);
	add_call_group(resolver, FLOW_EVENT_CALLS, group, time_of(resolver, end - 1));
}

/* Shows the usual briefs from `first` up to `end`, with the calls that are still open at the end as transfers. */
static void show_stretch(struct fast_resolver *resolver, size_t first, size_t end)
{
	const struct flow_brief *briefs = resolver->span.briefs, *open = &briefs[end];
	for (uint8_t level = level_before(*open); level != level_before(briefs[first]); level = level_before(*open)) {
		open = briefs_find_beginning(open, level);
		resolver->out->out_of_memory |= !VEC_PUSH(&resolver->open_calls, (size_t)(open - briefs));
	}

	while (resolver->open_calls.count) {
		size_t index = resolver->open_calls.items[--resolver->open_calls.count];
		show_calls(resolver, first, index);
		show_transfer(resolver, index);
		first = index + 1;
	}
	show_calls(resolver, first, end);
}

/* The first brief from `first` on that has to be shown as a transfer whatever follows it, or the end of the span. */
static size_t find_end_of_stretch(const struct fast_resolver *resolver, size_t first, size_t *checks)
{
	struct flow_brief *briefs = resolver->span.briefs, *end = &briefs[first];
	const uint8_t level = level_before(*end);
	for (;;) {
		end = briefs_find_end(end, level);
		size_t index = (size_t)(end - briefs);
		if (!is_unchecked_return(*end) || end->level == level || *checks == SIZE_MAX)
			return index;

		if (++*checks > FREE_CHECKS + index / BRIEFS_PER_CHECK) {
			span_check_returns(&resolver->span, resolver->in, listed_count(&resolver->lister));
			*checks = SIZE_MAX;
		} else {
			span_check_return(&resolver->span, resolver->in, index);
		}
		if (end->is_unusual)
			return index;
	}
}

static void gather_span(struct fast_resolver *resolver)
{
	for (size_t first = 0, count = listed_count(&resolver->lister), checks = 0; first < count;) {
		size_t end = find_end_of_stretch(resolver, first, &checks);
		show_stretch(resolver, first, end);
		if (end < count)
			show_transfer(resolver, end);
		first = end + 1;
	}
}

/* The span's transfers are the last in `out`. Puts the time between them. */
static void time_span(struct fast_resolver *resolver)
{
	struct segment_result *out = resolver->out;
	size_t count = listed_count(&resolver->lister), first = out->transfers.count - count;
	if (!VEC_RESERVE(&out->events, count)) {
		out->out_of_memory = true;
		return;
	}
	for (size_t i = 0; i < count; i++) {
		uint64_t time = time_of(resolver, i);
		out->events.items[out->events.count] =
			(struct result_event){ first + i, { .type = FLOW_EVENT_TIME, .time = time } };
		out->events.count += time > resolver->shown_time;
		resolver->shown_time = MAX(resolver->shown_time, time);
	}
}

/* Shows what has been listed, and starts another span. */
static void finish_span(struct fast_resolver *resolver)
{
	struct lister *lister = &resolver->lister;
	if (resolver->out->out_of_memory)
		return;
	resolver->span = lister_seal(lister);
	if (resolver->form)
		gather_span(resolver);
	else
		time_span(resolver);
	if (resolver->form != FLOW_CALLS_BRIEF)
		lister->briefs.count = 0;
	resolver->out->out_of_memory |= !lister_start(lister);
}

static bool add_range(struct fast_resolver *resolver, const struct step_range *range)
{
	return lister_add_range(&resolver->lister, range) &&
	       (resolver->form || fast_expand_onto(&resolver->out->transfers, resolver->in, range));
}

static bool add_transfer(struct fast_resolver *resolver, size_t index)
{
	return lister_add_transfer(&resolver->lister, index) &&
	       (resolver->form || VEC_PUSH(&resolver->out->transfers, resolver->in->transfers.items[index]));
}

/* `from` and `to` are positions of runs or events, or the end. */
static void resolve_positions(struct fast_resolver *resolver, size_t from, size_t to)
{
	const struct segment_result *in = resolver->in;
	struct segment_result *out = resolver->out;
	while (from < to && !out->out_of_memory) {
		const struct step_range *range =
			resolver->next_range < in->ranges.count ? &in->ranges.items[resolver->next_range] : NULL;
		if (range && range->position == from) {
			out->out_of_memory = !add_range(resolver, range);
			resolver->next_range++;
			from += range->step_count;
		} else {
			out->out_of_memory =
				!add_transfer(resolver, from++ - (range ? range->first_step : in->steps.count));
		}
		if (lister_is_full(&resolver->lister))
			finish_span(resolver);
	}
}

static void show_tallies(struct fast_resolver *resolver, size_t first)
{
	struct segment_result *out = resolver->out;
	timer_finish_tallies(&resolver->timer, out, first);
	if (out->tallies.count > first)
		add_call_group(resolver, FLOW_EVENT_TALLIES,
			       (struct result_calls){ first, { .count = out->tallies.count - first } },
			       resolver->shown_time);
}

static void resolve_run(struct fast_resolver *resolver, const struct result_run *run)
{
	const struct segment_result *in = resolver->in;
	const struct segment_result *out = resolver->out;
	struct lister *lister = &resolver->lister;
	bool is_last = run == VEC_LAST(&in->runs);
	KEEP(resolver, runs,
	     (struct result_run){ run->run, out->transfers.count, out->events.count, run->untimed_start });
	lister->time = lister->times[0] = resolver->shown_time = run->run.time;

	size_t position = run->first_position, first_tally = out->tallies.count;
	for (size_t i = run->first_event; i < (is_last ? in->events.count : run[1].first_event); i++) {
		const struct result_event *placed = &in->events.items[i];
		resolve_positions(resolver, TAKE_AND_SET(position, placed->position), placed->position);
		if (placed->event.type != FLOW_EVENT_TIME) {
			finish_span(resolver);
			show_time(resolver, lister->time);
			add_event(resolver, placed->event);
		} else if (resolver->form == FLOW_CALLS_BRIEF) {
			finish_span(resolver);
		}
		lister->time = placed->event.time;
	}
	resolve_positions(resolver, position, is_last ? result_position(in) : run[1].first_position);
	finish_span(resolver);
	show_time(resolver, lister->time);
	show_tallies(resolver, first_tally);
}

static bool resolve_as(struct fast_resolver *resolver, const struct segment_result *result, const struct plan *plan,
		       enum flow_call_form form, struct segment_result *out)
{
	result_clear(out);
	resolver->in = result;
	resolver->out = out;
	resolver->form = form;
	resolver->timer.wants_tallies = plan->wants_tallies;
	resolver->next_range = resolver->shown_instructions = 0;

	struct lister *lister = &resolver->lister;
	lister->in = result;
	lister->is_skippable = form ? plan->is_skippable : NULL;
	resolver->timer.has_avx2 = lister->has_avx2 = plan->options.vectors != FLOW_VECTORS_NONE;
	lister->has_time = form != FLOW_CALLS_BRIEF;
	lister->next_mark = lister->briefs.count = lister->instructions = 0;
	if (!lister_start(lister))
		return false;

	VEC_FOREACH(run, &result->runs)
		resolve_run(resolver, run);
	if (form == FLOW_CALLS_BRIEF)
		out->briefs = TAKE_AND_SET(lister->briefs, out->briefs);
	return !out->out_of_memory;
}

bool fast_resolve_times(const struct segment_result *result, const struct plan *plan, struct segment_result *out)
{
	AUTO(fast_resolver_freep) struct fast_resolver *resolver = fast_resolver_new();
	return resolver && resolve_as(resolver, result, plan, FLOW_NO_WHOLE_CALLS, out);
}

static enum flow_call_form form_for(const struct segment_result *result, const struct plan *plan)
{
	uint64_t instructions = 0;
	VEC_FOREACH(run, &result->runs)
		instructions += run->run.instructions;
	bool may_gather = !flow_segment_set_has(plan->without_whole_calls, result->segment.index) &&
			  result->steps.count <= MAX_GATHERED_STEPS && instructions <= MAX_GATHERED_INSTRUCTIONS;
	may_gather &= plan->call_form != FLOW_CALLS_BRIEF || !result->marks.count;
	return may_gather ? plan->call_form : FLOW_NO_WHOLE_CALLS;
}

bool fast_needs_resolving(const struct segment_result *result, const struct plan *plan)
{
	return result->steps.count && (result->marks.count || (plan->call_form && form_for(result, plan)));
}

bool fast_resolve(struct fast_resolver *resolver, const struct segment_result *result, const struct plan *plan,
		  struct segment_result *out)
{
	return resolve_as(resolver, result, plan, form_for(result, plan), out);
}
