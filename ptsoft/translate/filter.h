/* SPDX-License-Identifier: MIT */
/* Where address filters and probes apply. The caller holds the lock on the regions. */
#pragma once

#include "ptsoft/translate/cache.h"

enum coverage filter_coverage(const struct soft_settings *settings, uint64_t address);

/* A bit for each of settings->probes that is at `address`. */
uint32_t probes_at(const struct soft_settings *settings, uint64_t address);
