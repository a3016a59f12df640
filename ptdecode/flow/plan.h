/* SPDX-License-Identifier: MIT */
/* What every part of one decode needs to know. It does not change while engines run. */
#pragma once

#include <intel-pt.h>

#include "ptdecode/flow/flow.h"

struct plan {
	const struct trace *trace;
	const struct spaces *spaces;
	const struct space *guest_space; /* NULL when guests are not told from the host */
	const struct trace_pt_setup *setup;
	struct flow_options options; /* with to_time filled in */
	enum flow_detail detail;
	bool wants_functions;
	bool wants_time;
	flow_hop_test *is_routine;
	struct pt_config libipt; /* but for the bytes */
};

static inline bool plan_is_ordered(const struct plan *plan)
{
	return plan->detail >= FLOW_CALLS;
}

void plan_init(struct plan *plan, struct trace *trace, const struct spaces *spaces, const struct flow_options *options,
	       const struct flow_sink *sink);
