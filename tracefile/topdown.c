/* SPDX-License-Identifier: MIT */
#include "tracefile/topdown.h"

#include "base/macro.h"

/* The CPU counts one part of each cause; the other is what is left. */
static const struct {
	const char *name, *counted_part, *other_part;
} causes[TRACE_TOPDOWN_CAUSES] = {
	{ "retiring", "heavy_operations", "light_operations" },
	{ "bad_speculation", "branch_mispredicts", "machine_clears" },
	{ "frontend_bound", "fetch_latency", "fetch_bandwidth" },
	{ "backend_bound", "memory_bound", "core_bound" },
};

size_t topdown_shares(const struct trace_record_topdown *counts, struct topdown_share ret[static TOPDOWN_MAX_SHARES])
{
	/* Not `slots`: small cores lack it, and the CPU rounds each cause to a 255th of it. */
	double total = 0;
	for (size_t i = 0; i < TRACE_TOPDOWN_CAUSES; i++)
		total += (double)counts->causes[i];

	size_t count = 0;
	for (size_t i = 0; total > 0 && i < TRACE_TOPDOWN_CAUSES; i++) {
		uint64_t whole = counts->causes[i], part = MIN(counts->parts[i], whole);
		ret[count++] = (struct topdown_share){ causes[i].name, 1, 100 * (double)whole / total };
		if (counts->level < 2)
			continue;
		ret[count++] = (struct topdown_share){ causes[i].counted_part, 2, 100 * (double)part / total };
		ret[count++] = (struct topdown_share){ causes[i].other_part, 2, 100 * (double)(whole - part) / total };
	}
	return count;
}
