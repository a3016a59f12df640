/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptd/source/source.h"

/* Intel PT through perf_event_open(2). */
extern const struct source_type hw_source;
