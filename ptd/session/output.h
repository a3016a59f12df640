/* SPDX-License-Identifier: MIT */
/* The file that a client gave a session with -o. It may wait for months, and its owner may change it meanwhile. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "libptbuf/ptbuf.h"

struct session;

struct session_output {
	bool is_set;                     /* the session's first trace goes here, and any later one to the spool */
	int fd;                          /* -1 once a trace has taken it */
	bool replaces;                   /* it holds an older file */
	int folder_fd;                   /* where that is; with -1 it is emptied and written in place */
	struct replacement *replacement; /* from session_take_output() until the trace that is written takes it */
	struct stat status;              /* when the client gave it */
	char path[PATH_MAX]; /* when the client gave it; read again when a trace takes it, as it may have been renamed
			      */
};

/* Keeps a copy of `fd`. With `replaces`, what the file holds stays until there is a trace for it. `folder_fd` may be
 * -1. */
int session_set_output(struct session *session, int fd, bool replaces, int folder_fd, struct ptbuf_error *error);

/* Whether the session's next trace, or its full-mode one, goes to that file. */
bool session_writes_to(const struct session *session, int fd);

/* Hands the output over, ready to be written. -1 means the spool. */
int session_take_output(struct session *session);

void session_output_clear(struct session_output *output);
