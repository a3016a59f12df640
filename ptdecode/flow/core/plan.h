/* SPDX-License-Identifier: MIT */
/* What every part of one decode needs to know. It does not change while engines run. */
#pragma once

#include <intel-pt.h>

#include "ptdecode/flow/flow.h"

struct plan {
	const struct trace *trace;
	const struct spaces *spaces;
	const struct space *guest_space; /* NULL when guests share the space of the host */
	const struct trace_pt_setup *setup;
	struct flow_options options; /* with to_time filled in, and only `vectors` that the processor has */
	enum flow_detail detail;
	bool wants_functions;
	bool wants_time;
	enum flow_call_form call_form;
	bool wants_tallies;
	bool counts_with_calls;
	bool wants_targets;      /* at FLOW_COUNTS */
	uint64_t switch_address; /* see spaces_switch_address() */
	flow_transfer_test *is_skippable;
	struct flow_segment_set without_whole_calls;
	struct pt_config libipt; /* without `begin` and `end` */
};

static inline bool plan_is_ordered(const struct plan *plan)
{
	return plan->detail >= FLOW_CALLS;
}

static inline bool plan_wants_counts(const struct plan *plan)
{
	return plan->detail == FLOW_COUNTS || plan->counts_with_calls;
}

/* Whether to count where a block that ends in `branch` goes. */
static inline bool plan_counts_target(const struct plan *plan, uint8_t branch)
{
	return plan->wants_targets && (branch == FLOW_INDIRECT_JUMP || branch == FLOW_INDIRECT_CALL);
}

/* Those that this processor has. */
enum flow_vectors widest_vectors(void);

void plan_init(struct plan *plan, struct trace *trace, const struct spaces *spaces, const struct flow_options *options,
	       const struct flow_sink *sink);
