/* SPDX-License-Identifier: MIT */
/*
 * Turns the briefs of whole calls into flow_calls and tallies. Most calls fall between two timing packets, and so take
 * no time: those are only counted.
 */
#pragma once

#include "ptdecode/flow/calls/span.h"
#include "ptdecode/flow/core/result.h"

static inline bool call_passes(const struct flow_call *call, struct flow_call_filter filter)
{
	return (call->end_time - call->start_time >= filter.min_ns) |
	       (call->end_instructions - call->start_instructions >= filter.min_instructions);
}

/* Returns how many it copied. It may write one more, and `to` may be `from`. */
static inline size_t calls_copy_passing(struct flow_call *to, const struct flow_call *from, size_t count,
					struct flow_call_filter filter)
{
	size_t copied = 0;
	for (size_t i = 0; i < count; i++) {
		struct flow_call call = from[i];
		to[copied] = call;
		copied += call_passes(&call, filter);
	}
	return copied;
}

/* To start one, set the first two and zero the rest. It is for one thread. */
struct call_timer {
	bool has_avx2;
	bool wants_tallies;
	struct timer_tables *tables;
};

/*
 * For the briefs from `first` up to `end`, which hold only whole calls: adds the calls that pass `filter` to
 * out->calls, and starts a tally for each new function. Sets calls->count and, with tallies, calls->own_instructions.
 * False when memory ran out, and then the timer is only fit to be freed.
 */
bool timer_add(struct call_timer *timer, const struct span *span, size_t first, size_t end,
	       struct flow_call_filter filter, struct flow_calls *calls, struct segment_result *out);

/* Fills in the counts of the tallies from `first` on, which must be all that were started since the last call. */
void timer_finish_tallies(struct call_timer *timer, struct segment_result *out, size_t first);

void timer_free(struct call_timer *timer);
