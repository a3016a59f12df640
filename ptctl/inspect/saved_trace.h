/* SPDX-License-Identifier: MIT */
/* Finds the trace that a word on the command line stands for: a file, a saved trace, or a session's newest. */
#pragma once

#include "ptctl/client.h"

struct saved_trace {
	const char *path; /* NULL when this user cannot read it */
	int fd;           /* in that case, from ptd */
	struct message reply;
};

/* A NULL `word` stands for the newest. `ret` starts as all zeroes; clear it whatever this returns. */
int saved_trace_find(const char *word, struct saved_trace *ret, struct ptbuf_error *error);

static inline void saved_trace_clear(struct saved_trace *trace)
{
	message_clear(&trace->reply);
}
