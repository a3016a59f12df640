/* SPDX-License-Identifier: GPL-2.0-or-later */
/* This process's connection to ptd. Once ptd is gone every call fails at once, and the program runs on. */
#pragma once

#include "ptsoft/core.h"

struct request {
	struct soft_message message; /* `tid` and `tsc` are filled in when left 0 */
	const void *tail;
	SizeT tail_size;
	const Int *fd;
	void *answer;
	SizeT answer_size;
	Int *answer_fd; /* gets -1 when the answer carries none */
};

/* What ptd last said; see link_refresh_settings(). */
extern struct soft_settings settings;

void link_open(Int fd);

/* -1 once ptd is gone. */
Int link_fd(void);

/* Sends the message and waits for ptd to have dealt with it. */
Bool link_request(struct request *request);

/* For a message that has no answer. */
void link_notify(struct soft_message message);

/* In a new child: trades the parent's connection for one of its own. */
void link_fork(Int parent_tid);

void link_refresh_settings(void);
