/* SPDX-License-Identifier: MIT */
/* The PEBS part of --format profile. Both functions do nothing when there were no records. */
#pragma once

#include "ptdecode/analysis/profile/pebs.h"
#include "ptdecode/output/common/json.h"

int pebs_write_tables(const struct pebs_sums *sums, struct writer *out);
int pebs_to_json(const struct pebs_sums *sums, struct json_object *document);
