/* SPDX-License-Identifier: MIT */
/* The sample source: any perf event writes call chains to a ring for each CPU, which wakes us when a quarter full. */
#pragma once

#include "ptd/source/source.h"

extern const struct source_type sample_source;

/* The `check` of struct source_type. */
int sample_check(struct source_check *check, struct ptbuf_error *error);
