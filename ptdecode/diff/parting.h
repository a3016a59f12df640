/* SPDX-License-Identifier: MIT */
/* The first moment of the bad run at which one of its threads leaves its counterpart's path. */
#pragma once

#include "ptdecode/diff/paths.h"
#include "ptdecode/image/lines.h"

struct code_place {
	const char *function;       /* the inlined one, where there is one; NULL when unknown */
	struct source_frame source; /* `path` is NULL when there is no line */
	uint64_t address;           /* 0 when unknown */
	bool is_own;
};

/* What one of the runs does next. */
struct turn {
	enum step_kind kind;
	struct code_place to;
	int signal; /* that ends the thread, or 0 */
};

struct parting {
	const struct trace_thread *thread; /* NULL when no path differs */
	uint64_t steps_in_common;
	VEC(struct code_place) stack; /* innermost first, and never empty */
	size_t deciding_frame;        /* the innermost in own code */
	struct turn good, bad;
};

/* Takes a further look at the job's current trace, whose compared paths these are. */
int parting_find(struct parting *ret, const path_list *bad, struct step_names *names, struct job *job);
void parting_free(struct parting *parting);
