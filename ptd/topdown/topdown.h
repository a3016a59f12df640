/* SPDX-License-Identifier: MIT */
/* A session's top-down counters. They stand beside its source, write nothing, and are read when somebody asks. */
#pragma once

#include <json.h>

#include "ptd/session/batch.h"

struct topdown;

/* The counters on one thread with its descendants, or on one CPU. */
struct topdown_tap;

/* Opens nothing yet. `root` and the failures are as in topdown_plan_make(). */
int topdown_new(const char *root, struct topdown **ret, struct ptbuf_error *error);
/* Close its taps first. */
void topdown_free(struct topdown *topdown);
DEFINE_CLEANUP(struct topdown *, topdown_free)

struct topdown_target {
	enum ptbuf_scope scope;
	int target; /* as in ptbuf_event_options */
	int cpu;    /* -1 for a family, on whichever CPU it runs */
	bool at_exec;
};

int topdown_tap_open(struct topdown *topdown, const struct topdown_target *target, struct topdown_tap **ret,
		     struct ptbuf_error *error);

/* What it has counted stays in the totals. Takes NULL. */
void topdown_tap_close(struct topdown_tap *tap);

/* Adds a TOPDOWN record with the totals so far for each kind of core. Takes NULL for `topdown`. */
void topdown_add_records(const struct topdown *topdown, struct batch *batch);

/* Gives `object` the member "topdown", a list of {pmu, name, level, percent}. Takes NULL for `topdown`. */
void topdown_put_shares(const struct topdown *topdown, struct json_object *object);
