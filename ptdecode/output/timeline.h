/* SPDX-License-Identifier: MIT */
/* Keeps a timeline within a size that a viewer can load, by leaving out the shortest calls. */
#pragma once

#include "ptdecode/output/follow.h"

/* What a format spends, at most. A function's name is paid for once. */
struct timeline_costs {
	uint64_t default_budget; /* without --max-size */
	uint32_t call_bytes;
	uint32_t name_bytes; /* beyond twice the name's length */
	uint32_t thread_bytes;
	uint32_t remark_bytes;
	uint32_t field_bytes; /* for each of a remark's */
};

struct timeline_plan {
	uint64_t min_weight; /* for follow_options */
	uint64_t calls;
	uint64_t dropped_calls;
	uint64_t gap_bytes; /* set aside for marking gaps */
	char notice[256];   /* says what was dropped; "" when nothing was */

	uint64_t remarks_left;   /* to show */
	char remark_notice[256]; /* as `notice` */
};

/* Decodes the current trace for the record to see what fits, and tells the user what does not. */
int timeline_make_plan(struct timeline_plan *ret, struct job *job, const struct timeline_costs *costs);

/* The pass that writes it. */
int timeline_follow(const struct timeline_plan *plan, struct job *job, struct call_observer observer);

/* During that pass, once for each event: whether it is a remark that the plan has room for. */
bool timeline_takes_remark(struct timeline_plan *plan, const struct job *job, const struct call_stack *stack,
			   const struct flow_event *event);

/* A small number for each distinct label, from 1, in the order in which they were first asked for. */
struct timeline_labels {
	VEC(uint32_t) numbers;
	uint32_t count;
};

/* 0 when memory ran out. `ret_text` gets the label if it is new, to be freed, and otherwise NULL. */
uint32_t timeline_label(struct timeline_labels *labels, const struct frame *frame, char **ret_text);
