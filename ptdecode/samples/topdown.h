/* SPDX-License-Identifier: MIT */
/* The top-down counts that --topdown left in a trace, sampled or not. */
#pragma once

#include "ptdecode/input/trace.h"
#include "tracefile/topdown.h"

/* For one kind of core, from the start of the session to the end of the trace. */
struct topdown_breakdown {
	char pmu[32]; /* printable: "cpu", or on a hybrid CPU "cpu_core" or "cpu_atom" */
	struct topdown_share shares[TOPDOWN_MAX_SHARES];
	size_t share_count; /* 1 or more */
};

/* Steps through the kinds of core that counted anything. Start with `*position` at 0. False after the last. */
bool topdown_next(const struct trace *trace, size_t *position, struct topdown_breakdown *ret);
