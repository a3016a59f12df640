/* SPDX-License-Identifier: MIT */
#include "ptd/system/rate.h"

#include "base/clock.h"

bool rate_allows(struct rate_limit *rate, uint64_t burst, uint64_t interval)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	if (rate->count == 0 || now - rate->start >= interval)
		*rate = (struct rate_limit){ .start = now };
	return burst == 0 || ++rate->count <= burst;
}
