/* SPDX-License-Identifier: MIT */
/* What can be recorded here beyond plain control flow, and what each missing feature would take. */
#pragma once

#include "ptctl/doctor/examine.h"

enum availability {
	AVAILABLE,
	MISSING,
	UNKNOWN, /* only opening an event would tell, and we may not, or are reading another machine's files */
};

struct feature {
	const char *name;
	enum availability availability;
	struct ptbuf_error remark; /* how to ask for it, or else why not */
};

enum {
	FEATURE_COUNT = 9
};

void features_examine(const struct examination *examination, struct feature ret[static FEATURE_COUNT]);
