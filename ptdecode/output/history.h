/* SPDX-License-Identifier: MIT */
/* A second, closer look at the end of one thread's story, for its last calls and source lines. */
#pragma once

#include "ptdecode/output/story.h"

/* Where each of a thread's runs lay, as seen in the first pass. */
struct run_mark {
	uint64_t segment;
	uint64_t instructions; /* the thread's, before it */
};

typedef VEC(struct run_mark) run_marks;

struct history_query {
	const struct trace_thread *thread;
	const run_marks *marks;
	uint64_t end;           /* in the thread's instructions */
	uint64_t final_address; /* of an instruction that did not complete, or 0 */
	const struct space *space;
	size_t steps;
};

/* Fills in story->calls and story->lines. `ret_last_ip` gets the last instruction that ran, or 0. */
int history_collect(struct story *story, struct job *job, const struct history_query *query, uint64_t *ret_last_ip);
