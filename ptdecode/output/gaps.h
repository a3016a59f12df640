/* SPDX-License-Identifier: MIT */
/* Every gap that a decode met: in words, in JSON and summed up. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/output/json.h"

enum {
	GAP_LOG_MAX_LISTED = 10000
};

struct gap_record {
	struct flow_gap gap;
	int32_t tid;
	int32_t cpu;
	uint64_t time;
	uint64_t ip;
};

/* Gaps with one cause and, for missing code, in one file or else all the kernel's or a guest's. */
struct gap_group {
	struct gap_record first;
	uint64_t count;
	uint64_t bytes;
	uint64_t ns;
};

struct gap_log {
	uint64_t count;
	VEC(struct gap_record) listed; /* the first GAP_LOG_MAX_LISTED */
	VEC(struct gap_group) groups;
};

struct gap_text {
	char text[1024];
};

struct gap_record gap_record_of(const struct flow_run *run, const struct flow_event *event);

/* "missing-code at 0x1234 in /lib/x.so, 12 bytes of trace" */
struct gap_text gap_describe(const struct gap_record *record);
void gap_to_json(const struct gap_record *record, struct json_object *object);

int gap_log_add(struct gap_log *log, const struct gap_record *record);
void gap_log_free(struct gap_log *log);

/* How much was lost, why, and what to change. */
struct gap_text gap_group_describe(const struct gap_group *group);

/* Adds `gap_count` and the list `gaps`. */
void gap_log_to_json(const struct gap_log *log, struct json_object *document);
