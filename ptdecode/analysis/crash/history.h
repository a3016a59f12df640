/* SPDX-License-Identifier: MIT */
/* The second pass. It decodes one thread's last segments block by block, for its last calls and source lines. */
#pragma once

#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/analysis/crash/first_pass.h"

struct history_query {
	const struct trace_thread *thread;
	const run_starts *runs;
	uint64_t end;           /* where to stop, as a count of the thread's instructions */
	uint64_t final_address; /* of an instruction that did not complete, or 0 */
	const struct space *space;
	size_t steps; /* how many calls, and how many lines, to keep */
};

/* Fills in ending->calls and ending->lines. `ret_last_ip` gets the last instruction that ran, or 0. */
int history_collect(struct ending *ending, struct decoder *decoder, const struct history_query *query,
		    uint64_t *ret_last_ip);
