/* SPDX-License-Identifier: MIT */
/* What follows the saving of a trace: its report in the journal, and the on-save command. Each kind runs one at a time.
 */
#pragma once

#include <systemd/sd-event.h>

#include "ptd/config.h"
#include "ptd/helper/helper.h"

struct followups;

/* `config` and `helper` may change between calls, and outlive it. SIGCHLD must be blocked. */
int followups_new(sd_event *loop, const struct config *config, const struct helper_user *helper, struct followups **ret,
		  struct ptbuf_error *error);

/* Ends the children that still run. */
void followups_free(struct followups *followups);

struct saved_trace {
	const char *path, *session, *trigger;
	const char *unit; /* or NULL */
	pid_t pid;        /* or 0 */
	int signal;       /* likewise */
	bool wants_report;
};

/* Opens the trace and copies the rest. Failures, and a backlog too long to join, are logged. */
void followups_add(struct followups *followups, const struct saved_trace *trace);
