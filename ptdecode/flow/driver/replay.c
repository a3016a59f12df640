/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/driver/replay.h"

#include "base/macro.h"
#include "ptdecode/flow/fast/fast.h"
#include "ptdecode/input/search.h"

void replay_buffer_free(struct replay_buffer *buffer)
{
	VEC_FREE(&buffer->transfers);
	VEC_FREE(&buffer->blocks);
}

static int show_range(struct replay_buffer *buffer, const struct flow_sink *sink, const struct segment_result *result,
		      const struct step_range *range)
{
	int count = fast_expand(result, range, sink, &buffer->transfers, &buffer->blocks);
	if (count < 0)
		return count;
	if (sink->detail == FLOW_CALLS)
		return sink->transfers(sink->context, buffer->transfers.items, (size_t)count);
	return sink->blocks(sink->context, buffer->blocks.items, (size_t)count);
}

static int show_items(const struct flow_sink *sink, const struct segment_result *result, size_t first, size_t count)
{
	if (sink->detail == FLOW_CALLS)
		return sink->transfers(sink->context, result->transfers.items + first, count);
	return sink->blocks(sink->context, result->blocks.items + first, count);
}

int replay(struct replay_buffer *buffer, const struct flow_sink *sink, const struct segment_result *result, size_t from,
	   size_t to)
{
	if (from == to || (sink->detail == FLOW_CALLS ? !sink->transfers : !sink->blocks))
		return 0;

	/* An empty range at the end, so that the items after the last real one need no case of their own. */
	const struct step_range beyond = { .position = to, .first_step = result->steps.count };
	const struct step_range *ranges = result->ranges.items;
	size_t index = from ? COUNT_UP_TO(ranges, result->ranges.count, position, from - 1) : 0;
	int r = 0;
	while (!r && from < to) {
		const struct step_range *range = index < result->ranges.count ? &ranges[index] : &beyond;
		size_t items = MIN(range->position, to) - from;
		r = items ? show_items(sink, result, from - range->first_step, items)
			  : show_range(buffer, sink, result, range);
		from += items ?: range->step_count;
		index += !items;
	}
	return r;
}
