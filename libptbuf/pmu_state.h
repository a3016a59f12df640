/* SPDX-License-Identifier: MIT */
/* The fields of a PMU. Only libptbuf and its tests include this. */
#pragma once

#include "base/vec.h"
#include "libptbuf/pmu.h"

struct pmu_values {
	VEC(struct pmu_value) list;
};

struct ptbuf_pmu {
	struct host host;
	uint32_t type;
	struct pmu_values capabilities;
	struct pmu_values terms; /* each value is a mask of config bits */
	uint64_t max_nonturbo_ratio;
	uint32_t tsc_ctc_numerator, tsc_ctc_denominator;
};
