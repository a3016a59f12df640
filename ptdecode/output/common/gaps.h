/* SPDX-License-Identifier: MIT */
/* Gaps in words and in JSON. */
#pragma once

#include "ptdecode/decoder/gap_log.h"
#include "ptdecode/output/common/json.h"

struct gap_text {
	char text[1024];
};

/* "missing-code at 0x1234 in /lib/x.so, 12 bytes of trace" */
struct gap_text gap_describe(const struct gap_record *record);
void gap_to_json(const struct gap_record *record, struct json_object *object);

/* How much was lost, why, and what to change. */
struct gap_text gap_group_describe(const struct gap_group *group);

/* Adds `gap_count` and the list `gaps`. */
void gap_log_to_json(const struct gap_log *log, struct json_object *document);
