/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/filter.h"

#include "ptsoft/encoder.h"
#include "ptsoft/link.h"

Bool place_holds(const struct soft_place *start, ULong size, Addr address)
{
	if (!start->inode)
		return address - start->offset < size;
	const NSegment *segment = VG_(am_find_nsegment)(address);
	return segment && segment->kind == SkFileC && segment->ino == start->inode && segment->dev == start->device &&
	       address - segment->start + segment->offset - start->offset < size;
}

enum coverage filter_coverage(Addr address)
{
	Bool has_filter = False;
	Bool selected = False;
	for (UInt i = 0; i < settings.range_count; i++) {
		const struct soft_range *range = &settings.ranges[i];
		Bool inside = place_holds(&range->start, range->size, address);
		if (inside && range->stops)
			return STOPS_TRACING;
		has_filter |= !range->stops;
		selected |= inside;
	}
	return selected || !has_filter ? TRACED : FILTERED_OUT;
}

void filter_branch(UWord kind, UWord taken, Addr target, Addr next)
{
	Addr destination = taken ? target : next;
	if (filter_coverage(destination) == FILTERED_OUT)
		encoder_branch_out_of_range(destination);
	else if (kind == CONDITIONAL)
		encoder_conditional(taken, target, next);
	else if (kind == DIRECT_CALL)
		encoder_direct_call(next);
	else if (kind == INDIRECT_CALL)
		encoder_indirect_call(target, next);
	else if (kind == INDIRECT_JUMP)
		encoder_indirect_jump(target);
	else if (kind == RETURN)
		encoder_return(target);
}
