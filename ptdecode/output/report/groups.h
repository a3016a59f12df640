/* SPDX-License-Identifier: MIT */
/* The text report of a folder: its failures by signature, each with one example. */
#pragma once

#include "base/vec.h"
#include "ptdecode/output/common/names.h"
#include "ptdecode/output/common/writer.h"

struct failure_group {
	struct fitted_text signature; /* "" for the traces that hold no crash, which are all shown */
	uint64_t count;
	size_t order;
	VEC(char) text;
};

/* All zeroes is an empty one. */
typedef VEC(struct failure_group) failure_groups;

/* Counts one trace. Returns its group, or NULL when memory ran out. */
struct failure_group *failure_groups_count(failure_groups *groups, const char *signature);

/* Whether the report of the trace that was just counted is to be shown. */
static inline bool failure_group_wants_report(const struct failure_group *group)
{
	return group->count == 1 || !*group->signature.text;
}

/* Fails only with -ENOMEM. */
int failure_group_add_report(struct failure_group *group, const char *text, size_t size);

/* A table, commonest first, and then the reports. */
void failure_groups_write(failure_groups *groups, struct writer *out);
void failure_groups_free(failure_groups *groups);
