/* SPDX-License-Identifier: MIT */
/* PEBS records, summed for each function and each source line. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/output/json.h"

/* All zeroes is an empty one. */
struct pebs_sums {
	struct pebs_place *places; /* a hash table */
	uint64_t records;
	uint64_t latency;
};

/* Ignores any event that is not a PEBS record. */
int pebs_add(struct pebs_sums *sums, const struct space *space, const struct flow_event *event);

/* These write or add nothing when there were no records. */
int pebs_write_tables(const struct pebs_sums *sums, struct writer *out);
int pebs_to_json(const struct pebs_sums *sums, struct json_object *document);

void pebs_free(struct pebs_sums *sums);
