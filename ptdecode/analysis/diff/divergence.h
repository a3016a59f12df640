/* SPDX-License-Identifier: MIT */
/* The first point in the bad run at which a thread takes another step than its counterpart in the good run did. */
#pragma once

#include "ptdecode/analysis/diff/paths.h"
#include "ptdecode/image/lines.h"

struct diff_location {
	const char *function;       /* the inlined one, where there is one; NULL when unknown */
	struct source_frame source; /* `path` is NULL when there is no line */
	uint64_t address;           /* 0 when unknown */
	bool is_own;
};

/* What one of the runs does next. */
struct next_step {
	enum step_kind kind;
	struct diff_location to;
	int signal; /* that ends the thread, or 0 */
};

struct divergence {
	const struct trace_thread *thread; /* NULL when no path differs */
	uint64_t steps_in_common;
	VEC(struct diff_location) stack; /* innermost first, and never empty */
	size_t deciding_frame;           /* the innermost in own code: see is_own_code() */
	struct next_step good, bad;
};

/* Makes an extra pass over the current trace. `bad` holds that trace's paths, after paths_compare(). */
int divergence_find(struct divergence *ret, const path_list *bad, struct step_table *table, struct decoder *decoder);
void divergence_free(struct divergence *divergence);
