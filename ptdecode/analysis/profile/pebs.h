/* SPDX-License-Identifier: MIT */
/* PEBS records, summed for each function and each source line. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/image/lines.h"

/* All zeroes is an empty one. */
struct pebs_sums {
	struct pebs_instruction *instructions; /* a hash table */
	uint64_t records;
	uint64_t latency;
};

/* Ignores any event that is not a PEBS record. */
int pebs_add(struct pebs_sums *sums, const struct space *space, const struct flow_event *event);
void pebs_free(struct pebs_sums *sums);

struct pebs_row {
	const struct function *function; /* NULL where nothing is mapped */
	struct source_frame source;      /* all zeroes in a table by function */
	uint64_t records;
	uint64_t latency; /* summed over the records */
};

struct pebs_table {
	VEC(struct pebs_row) rows; /* most records first */
};

/* Fills an empty table. One by line leaves out the code that has none. False when memory ran out. */
bool pebs_make_table(struct pebs_table *table, const struct pebs_sums *sums, bool by_line);

static inline void pebs_table_free(struct pebs_table *table)
{
	VEC_FREE(&table->rows);
}
