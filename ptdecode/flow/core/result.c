/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/core/result.h"

#include <string.h>

enum {
	SPARE_BYTES = 4096
};

void result_clear(struct segment_result *result)
{
	result->runs.count = result->events.count = result->gaps.count = 0;
	result->transfers.count = result->blocks.count = result->steps.count = result->ranges.count = 0;
	result->call_groups.count = result->calls.count = result->briefs.count = result->tallies.count = 0;
	result->marks.count = 0;
	result->counts_checksum = result->last_time = result->disputed_returns = 0;
	result->starts_flowing = result->ends_flowing = false;
	result->by_libipt = result->time_decides = result->was_kept = result->out_of_memory = false;
	block_store_unref(TAKE(result->store));
}

void result_release(struct segment_result *result)
{
	result_clear(result);
	segment_release(&result->segment);
}

/* Many results are under way at once, so none keeps much more room than it now needs. */
static bool copy_items(void *items_pointer, size_t *capacity, const void *from, size_t count, size_t item_size)
{
	void *items;
	memcpy(&items, items_pointer, sizeof(items));
	if (count > *capacity || *capacity * item_size > 2 * count * item_size + SPARE_BYTES) {
		free(items);
		items = malloc(count * item_size + SPARE_BYTES / 2);
		memcpy(items_pointer, &items, sizeof(items));
		*capacity = items ? count + SPARE_BYTES / 2 / item_size : 0;
	}
	return !count || (items && memcpy(items, from, count * item_size));
}

#define COPY_LIST(list)                                                                                      \
	copy_items(&to->list.items, &to->list.capacity, from->list.items, to->list.count = from->list.count, \
		   sizeof(*to->list.items))

bool result_copy_flow(struct segment_result *to, const struct segment_result *from)
{
	return COPY_LIST(runs) && COPY_LIST(events) && COPY_LIST(transfers) && COPY_LIST(call_groups) &&
	       COPY_LIST(calls) && COPY_LIST(briefs) && COPY_LIST(tallies);
}

void result_swap_flow(struct segment_result *a, struct segment_result *b)
{
	a->runs = TAKE_AND_SET(b->runs, a->runs);
	a->events = TAKE_AND_SET(b->events, a->events);
	a->transfers = TAKE_AND_SET(b->transfers, a->transfers);
	a->call_groups = TAKE_AND_SET(b->call_groups, a->call_groups);
	a->calls = TAKE_AND_SET(b->calls, a->calls);
	a->briefs = TAKE_AND_SET(b->briefs, a->briefs);
	a->tallies = TAKE_AND_SET(b->tallies, a->tallies);
}

void result_free(struct segment_result *result)
{
	if (!result)
		return;
	result_release(result);
	VEC_FREE(&result->runs);
	VEC_FREE(&result->events);
	VEC_FREE(&result->gaps);
	VEC_FREE(&result->transfers);
	VEC_FREE(&result->blocks);
	VEC_FREE(&result->steps);
	VEC_FREE(&result->ranges);
	VEC_FREE(&result->call_groups);
	VEC_FREE(&result->calls);
	VEC_FREE(&result->briefs);
	VEC_FREE(&result->tallies);
	VEC_FREE(&result->marks);
	free(result);
}
