/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Address filters, and the test for places in files that probes share with them. */
#pragma once

#include "ptsoft/branch.h"

enum coverage {
	TRACED,
	FILTERED_OUT,
	STOPS_TRACING,
};

Bool place_holds(const struct soft_place *start, ULong size, Addr address);

enum coverage filter_coverage(Addr address);

/* For generated code: a branch of this kind from traced code, whose destination may be filtered out. */
void filter_branch(UWord kind, UWord taken, Addr target, Addr next);
