/* SPDX-License-Identifier: MIT */
/* A session's top-down counters. As in perf stat they only count, and are read for a status or a trace. */
#pragma once

#include "base/cleanup.h"
#include "libptbuf/ptbuf.h"
#include "tracefile/format.h"

struct topdown;

/* The counters on one thread with its descendants, or on one CPU. */
struct topdown_counters;

/* Opens nothing yet. `root` and the failures are as in topdown_plan_make(). */
int topdown_new(const char *root, struct topdown **ret, struct ptbuf_error *error);
/* Close its counters first. */
void topdown_free(struct topdown *topdown);
DEFINE_CLEANUP(struct topdown *, topdown_free)

struct topdown_target {
	enum ptbuf_scope scope;
	int target; /* as in ptbuf_event_options */
	int cpu;    /* -1 for a process with its descendants, on whichever CPU it runs */
	bool at_exec;
};

int topdown_counters_open(struct topdown *topdown, const struct topdown_target *target, struct topdown_counters **ret,
			  struct ptbuf_error *error);

/* What they have counted stays in the totals. Takes NULL. */
void topdown_counters_close(struct topdown_counters *counters);

/* How many kinds of core are counted. 0 for NULL. */
size_t topdown_pmu_count(const struct topdown *topdown);

/* The totals so far on one kind of core. Returns the name of its PMU. */
const char *topdown_read(const struct topdown *topdown, size_t index, struct trace_record_topdown *ret);
