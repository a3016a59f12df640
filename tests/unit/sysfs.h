/* SPDX-License-Identifier: MIT */
/* PMUs in a sysfs tree below the scratch folder. */
#pragma once

#include "libptbuf/host.h"
#include "tests/unit/scratch.h"

static inline void put(const char *pmu, const char *file, const char *text)
{
	char path[256];
	snprintf(path, sizeof(path), HOST_PMUS "/%s/%s", pmu, file);
	scratch_put(path, text);
}

static inline void put_basic_core_pmu(const char *pmu, const char *type)
{
	put(pmu, "type", type);
	put(pmu, "caps/max_precise", "3\n");
	put(pmu, "format/event", "config:0-7\n");
	put(pmu, "format/umask", "config:8-15\n");
}
