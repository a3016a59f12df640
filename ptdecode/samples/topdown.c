/* SPDX-License-Identifier: MIT */
#include "ptdecode/samples/topdown.h"

#include "ptdecode/input/samples.h"

#define PMU_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

bool topdown_next(const struct trace *trace, size_t *position, struct topdown_breakdown *ret)
{
	while (*position < trace_extra_record_count(trace)) {
		struct trace_extra_record record = *trace_extra_record(trace, (*position)++);
		if (record.kind != TRACE_RECORD_TOPDOWN)
			continue;
		struct trace_record_topdown counts = CURSOR_READ(&record.body, struct trace_record_topdown);
		const char *pmu = cursor_text(&record.tail);
		snprintf(ret->pmu, sizeof(ret->pmu), "%.*s", (int)strspn(pmu, PMU_CHARACTERS), pmu);
		ret->share_count = topdown_shares(&counts, ret->shares);
		if (ret->share_count)
			return true;
	}
	return false;
}
