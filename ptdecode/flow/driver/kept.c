/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/kept.h"

#include "base/table.h"
#include "ptdecode/flow/calls/timer.h"

#define MAX_KEPT_BYTES (96 * MIB)
#define MAX_BYTES_WITH_CALLS (80 * MIB) /* the rest is for the passes that want only the open calls */

/* Whether each call that `wanted` passes, `filter` passes too. */
static bool passes_all_of(struct flow_call_filter filter, struct flow_call_filter wanted)
{
	if (!filter.min_ns || filter.min_instructions <= 1)
		return true;
	return filter.min_ns <= wanted.min_ns && filter.min_instructions <= wanted.min_instructions;
}

/* Gives an empty list room in the arena for so many items. NULL when there is none. */
#define MAKE_ROOM(kept, list, room) ((list)->items = arena_alloc(&(kept)->arena, (room) * sizeof(*(list)->items)))

/* Copies the items of a list to one that has room for them. */
#define COPY_ITEMS(to, from)          \
	((to)->count = (from)->count, \
	 (from)->count ? (void)memcpy((to)->items, (from)->items, (from)->count * sizeof(*(to)->items)) : (void)0)

static void copy_calls(struct segment_result *copy, const struct segment_result *result, struct flow_call_filter filter)
{
	VEC_FOREACH(placed, &result->events) {
		if (placed->event.type != FLOW_EVENT_CALLS)
			continue;
		struct result_calls *group = &copy->call_groups.items[placed->event.value];
		size_t first = TAKE_AND_SET(group->first, copy->calls.count);
		if (group->calls.count)
			group->calls.count =
				calls_copy_passing(copy->calls.items + copy->calls.count, result->calls.items + first,
						   group->calls.count, filter);
		copy->calls.count += group->calls.count;
	}
}

void kept_add(struct kept_results *kept, const struct segment_result *result, struct flow_call_filter filter)
{
	if (kept->arena.total >= MAX_KEPT_BYTES || result->steps.count || result->segment.cpu_records)
		return;
	if (kept->arena.total >= MAX_BYTES_WITH_CALLS)
		filter = (struct flow_call_filter){ UINT64_MAX, UINT32_MAX };
	filter.min_ns = MAX(filter.min_ns, result->call_filter.min_ns);
	filter.min_instructions = MAX(filter.min_instructions, result->call_filter.min_instructions);
	size_t calls = 0;
	VEC_FOREACH(call, &result->calls)
		calls += call_passes(call, filter);

	struct segment_result **slot = TABLE_AT(&kept->results, result->segment.index);
	struct segment_result *copy = slot && !*slot ? arena_alloc(&kept->arena, sizeof(*copy)) : NULL;
	if (!copy || !MAKE_ROOM(kept, &copy->runs, result->runs.count) ||
	    !MAKE_ROOM(kept, &copy->events, result->events.count) ||
	    !MAKE_ROOM(kept, &copy->gaps, result->gaps.count) ||
	    !MAKE_ROOM(kept, &copy->transfers, result->transfers.count) ||
	    !MAKE_ROOM(kept, &copy->call_groups, result->call_groups.count) ||
	    !MAKE_ROOM(kept, &copy->calls, calls + 1))
		return;

	COPY_ITEMS(&copy->runs, &result->runs);
	COPY_ITEMS(&copy->events, &result->events);
	COPY_ITEMS(&copy->gaps, &result->gaps);
	COPY_ITEMS(&copy->transfers, &result->transfers);
	COPY_ITEMS(&copy->call_groups, &result->call_groups);
	copy_calls(copy, result, filter);
	copy->call_filter = filter;
	copy->store = block_store_ref(result->store);
	copy->last_time = result->last_time;
	copy->starts_flowing = result->starts_flowing;
	copy->ends_flowing = result->ends_flowing;
	copy->by_libipt = result->by_libipt;
	copy->time_decides = result->time_decides;
	*slot = copy;
}

/* Whether the time moves within any stretch of whole calls, where no event shows it. */
static bool hides_time(const struct segment_result *copy)
{
	VEC_FOREACH(placed, &copy->events)
		if (placed->event.type == FLOW_EVENT_CALLS &&
		    placed->event.time != copy->call_groups.items[placed->event.value].calls.start_time)
			return true;
	return false;
}

static bool has_enough(const struct segment_result *copy, const struct plan *old, const struct plan *plan,
		       struct flow_call_filter filter)
{
	/* How long a gap lasted depends on which timing packets were read. */
	if (plan->wants_time != old->wants_time && (plan->wants_time || copy->gaps.count || copy->time_decides))
		return false;
	if (!plan->call_form)
		return !plan->wants_time || !hides_time(copy);
	return plan->call_form == FLOW_CALLS_TIMED && plan->wants_time == old->wants_time && !plan->wants_tallies &&
	       passes_all_of(copy->call_filter, filter);
}

/* Adds an event to `result`, unless it says nothing new. `time` is that of the one before. */
static void restore_event(const struct segment_result *copy, struct flow_event event, const struct plan *plan,
			  uint64_t *time, struct segment_result *result)
{
	/* Without whole calls, their instructions are those of a transfer that only stops. */
	const struct flow_calls *calls =
		event.type == FLOW_EVENT_CALLS && !plan->call_form ? &copy->call_groups.items[event.value].calls : NULL;
	if (calls)
		event = (struct flow_event){ .type = FLOW_EVENT_TIME, .time = event.time };
	if (!plan->wants_time)
		event.time = *time;

	if (event.type != FLOW_EVENT_TALLIES && (event.type != FLOW_EVENT_TIME || event.time > *time)) {
		result->events.items[result->events.count++] = (struct result_event){ result->transfers.count, event };
		*time = event.time;
	}
	if (calls)
		result->transfers.items[result->transfers.count++] =
			(struct flow_transfer){ .from = (struct flow_block *)calls->from,
						.instructions = calls->instructions };
}

static void restore_transfers(const struct segment_result *copy, size_t from, size_t to, struct segment_result *result)
{
	for (size_t i = from; i < to; i++)
		result->transfers.items[result->transfers.count++] = copy->transfers.items[i];
}

/* Adds a run to `result`, which has room for all that is in it. */
static void restore_run(const struct segment_result *copy, const struct result_run *run, const struct plan *plan,
			bool drops_time, struct segment_result *result)
{
	struct result_run *restored = &result->runs.items[result->runs.count++];
	*restored = (struct result_run){ run->run, result->transfers.count, result->events.count, run->untimed_start };
	if (drops_time)
		restored->run.time = run->untimed_start;

	bool is_last = run == VEC_LAST(&copy->runs);
	size_t position = run->first_position;
	uint64_t time = restored->run.time;
	for (size_t i = run->first_event; i < (is_last ? copy->events.count : run[1].first_event); i++) {
		const struct result_event *placed = &copy->events.items[i];
		restore_transfers(copy, TAKE_AND_SET(position, placed->position), placed->position, result);
		restore_event(copy, placed->event, plan, &time, result);
	}
	restore_transfers(copy, position, is_last ? copy->transfers.count : run[1].first_position, result);
}

bool kept_restore(const struct kept_results *kept, const struct plan *plan, struct segment_result *result)
{
	uint64_t index = result->segment.index;
	const struct segment_result *copy = index < kept->results.count ? kept->results.items[index] : NULL;
	if (!copy || flow_segment_set_has(plan->without_whole_calls, index) ||
	    !has_enough(copy, &kept->plan, plan, result->call_filter))
		return true;

	if (!VEC_RESERVE(&result->runs, copy->runs.count) || !VEC_RESERVE(&result->events, copy->events.count) ||
	    !VEC_RESERVE(&result->gaps, copy->gaps.count) ||
	    !VEC_RESERVE(&result->transfers, copy->transfers.count + copy->call_groups.count) ||
	    !VEC_RESERVE(&result->call_groups, copy->call_groups.count) ||
	    !VEC_RESERVE(&result->calls, copy->calls.count))
		return false;
	VEC_FOREACH(run, &copy->runs)
		restore_run(copy, run, plan, kept->plan.wants_time && !plan->wants_time, result);
	COPY_ITEMS(&result->gaps, &copy->gaps);
	if (plan->call_form) {
		COPY_ITEMS(&result->call_groups, &copy->call_groups);
		COPY_ITEMS(&result->calls, &copy->calls);
	}
	result->store = block_store_ref(copy->store);
	result->last_time = copy->last_time;
	result->starts_flowing = copy->starts_flowing;
	result->ends_flowing = copy->ends_flowing;
	result->by_libipt = copy->by_libipt;
	result->was_kept = true;
	return true;
}

void kept_drop_store(struct kept_results *kept, const struct block_store *store)
{
	VEC_FOREACH(copy, &kept->results)
		if (*copy && (*copy)->store == store)
			block_store_unref(TAKE(*copy)->store);
}

void kept_free(struct kept_results *kept)
{
	VEC_FOREACH(copy, &kept->results)
		if (*copy)
			block_store_unref((*copy)->store);
	VEC_FREE(&kept->results);
	arena_free(&kept->arena);
}
