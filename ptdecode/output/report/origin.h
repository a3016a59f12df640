/* SPDX-License-Identifier: MIT */
/* The report's section on where the bad value came from, and the same in JSON. */
#pragma once

#include "ptdecode/analysis/origin/origin.h"
#include "ptdecode/output/common/json.h"

struct report;

void report_origin(const struct report *report, const struct origin *origin);

/* Adds `origin` and the members that go with it to `crash`. */
void origin_to_json(const struct origin *origin, struct json_object *crash);
