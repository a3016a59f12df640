/* SPDX-License-Identifier: MIT */
/* What sysfs does not say and only trying shows: whether ToPA interrupts arrive, and whether a group is accepted. */
#pragma once

#include "libptbuf/group.h"

struct self_test_result {
	bool made_trace; /* enough to cause interrupts */
	bool interrupts_arrive;
	bool clock_is_tsc; /* so that packets can be ordered against the sideband */
};

/* Traces a short loop in the calling thread. */
int self_test_tracing(const struct ptbuf_pmu *pmu, struct self_test_result *ret, struct ptbuf_error *error);

/* Opens the group on the calling thread, and closes it again. */
int self_test_group(const struct ptbuf_pmu *pmu, const struct event_group *group, struct ptbuf_error *error);
