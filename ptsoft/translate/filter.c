/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/filter.h"

#include "ptsoft/translate/regions.h"

static bool lies_in(uint64_t address, const struct soft_place *start, uint64_t size)
{
	if (!start->inode)
		return address - start->offset < size;
	const struct region *region = code_region_at(address);
	return region && region->place.inode == start->inode && region->place.device == start->device &&
	       region->place.offset + (address - region->start) - start->offset < size;
}

enum coverage filter_coverage(const struct soft_settings *settings, uint64_t address)
{
	bool has_filter = false, is_inside_one = false;
	for (const struct soft_range *range = settings->ranges; range < settings->ranges + settings->range_count;
	     range++) {
		has_filter |= !range->stops;
		if (!lies_in(address, &range->start, range->size))
			continue;
		if (range->stops)
			return STOPS_TRACING;
		is_inside_one = true;
	}
	return has_filter && !is_inside_one ? FILTERED_OUT : TRACED;
}

uint32_t probes_at(const struct soft_settings *settings, uint64_t address)
{
	uint32_t found = 0;
	for (uint32_t i = 0; i < settings->probe_count; i++)
		found |= (uint32_t)lies_in(address, &settings->probes[i].entry, 1) << i;
	return found;
}
