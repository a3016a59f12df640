/* SPDX-License-Identifier: MIT */
/* What --core adds to a report: the registers at the crash, and among them the bad value. */
#pragma once

#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/output/common/json.h"

struct report;

/* Fills in ending->registers. Fails for a core of another run. */
int registers_read(struct ending *ending, struct decoder *decoder, const char *core_path);

void report_registers(const struct report *report);
void registers_to_json(const struct ending *ending, struct json_object *crash);
