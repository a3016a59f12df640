/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/timeline/dropped.h"

#include "base/text.h"
#include "base/units.h"

struct dropped_notices tell_dropped(const struct timeline_plan *plan)
{
	struct dropped_notices notices = { "", "" };
	if (plan->dropped_instants) {
		snprintf(notices.instants, sizeof(notices.instants),
			 "dropped the last %s of %s markers and events to stay under %s; see more with --time or "
			 "--max-size",
			 format_count(plan->dropped_instants).text,
			 format_count(plan->kept_instants + plan->dropped_instants).text,
			 format_size(plan->budget).text);
		tell_user("%s", notices.instants);
	}
	if (plan->dropped_calls) {
		snprintf(notices.calls, sizeof(notices.calls),
			 "dropped the shortest %s of %s calls%s%s to stay under %s; see more with --time, --function "
			 "or --max-size",
			 format_count(plan->dropped_calls).text, format_count(plan->calls).text,
			 plan->weighs_instructions ? "" : ", all under ",
			 plan->weighs_instructions ? "" : format_duration(plan->min_weight).text,
			 format_size(plan->budget).text);
		tell_user("%s", notices.calls);
	}
	return notices;
}
