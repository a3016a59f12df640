/* SPDX-License-Identifier: MIT */
/* The gaps that decoding met: the first ones singly, and all of them summed by cause. */
#pragma once

#include "base/vec.h"
#include "ptdecode/flow/flow.h"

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

struct gap_record gap_record_of(const struct flow_run *run, const struct flow_event *event);

/* "kernel code" or "guest code" when that is what is missing, and otherwise "". */
const char *gap_whose_code(const struct flow_gap *gap);

int gap_log_add(struct gap_log *log, const struct gap_record *record);
void gap_log_free(struct gap_log *log);
