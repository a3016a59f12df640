/* SPDX-License-Identifier: MIT */
/* What top-down counts mean: the share of the CPU's pipeline slots that went to each cause. */
#pragma once

#include <stddef.h>

#include "tracefile/format.h"

struct topdown_share {
	const char *name; /* such as "backend_bound" */
	unsigned level;
	double percent; /* of all slots */
};

enum {
	TOPDOWN_MAX_SHARES = 12
};

/* The four shares of level 1, each followed by its two parts at level 2. Returns how many; 0 if nothing was counted. */
size_t topdown_shares(const struct trace_record_topdown *counts, struct topdown_share ret[static TOPDOWN_MAX_SHARES]);
