/* SPDX-License-Identifier: MIT */
/* How a trace ends, in JSON, for the report and the HTML page. */
#pragma once

#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/output/common/json.h"

/* Adds `crash`, `stack`, `last_calls`, `last_lines` and the like. */
void ending_to_json(const struct ending *ending, struct json_object *document);
