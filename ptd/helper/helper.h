/* SPDX-License-Identifier: MIT */
/* Starts ptd-helper, which gives up its privileges and then does the work that reads a traced program's bytes. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "libptbuf/ptbuf.h"

/* Whom the helper becomes. */
struct helper_user {
	bool changes; /* false when ptd has no privileges to give up */
	uid_t uid;
	gid_t gid;
};

struct helper_call {
	const char *arguments[6]; /* the job and its operands, NULL-terminated */
	int input, output;        /* its stdin and stdout; -1 for /dev/null */
	int messages;             /* its stderr; -1 for /dev/null */
};

/* Safe on any thread. The caller reaps the child. */
int helper_start(const struct helper_user *user, const struct helper_call *call, pid_t *ret, struct ptbuf_error *error);

/* Waits for it, ignoring `call->messages`. When it fails, what it printed becomes the error. */
int helper_run(const struct helper_user *user, const struct helper_call *call, struct ptbuf_error *error);
