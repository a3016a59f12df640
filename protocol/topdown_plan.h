/* SPDX-License-Identifier: MIT */
/* Which counters give the top-down breakdown here, as sysfs below `root` (NULL for "/") describes them. */
#pragma once

#include "libptbuf/counter.h"
#include "tracefile/format.h"

enum {
	TOPDOWN_MAX_PMUS = 3,
	TOPDOWN_MAX_EVENTS = 1 + 2 * TRACE_TOPDOWN_CAUSES,
};

/* The events that are opened together on one kind of core. */
struct topdown_group {
	const char *pmu;
	cpu_set_t cpus;
	unsigned level;
	bool has_slots; /* small cores count the causes with ordinary counters, and need none */
	/* The leader first: slots if there is one, the causes, and at level 2 their parts. */
	struct perf_event_attr events[TOPDOWN_MAX_EVENTS];
	size_t event_count;
};

struct topdown_plan {
	struct topdown_group groups[TOPDOWN_MAX_PMUS];
	size_t group_count;
};

/* -ENODEV, naming the CPU or kernel that is needed, when no core has the counters. */
int topdown_plan_make(const char *root, struct topdown_plan *ret, struct ptbuf_error *error);

/* The deepest level that can be had, 1 or 2; or the same failure. */
int topdown_deepest_level(const char *root, struct ptbuf_error *error);
