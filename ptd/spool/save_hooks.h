/* SPDX-License-Identifier: MIT */
/* What runs after a trace is saved: a report to the journal, and the on-save command. One of each runs at a time. */
#pragma once

#include <systemd/sd-event.h>

#include "ptd/config/config.h"
#include "ptd/helper/helper.h"

struct save_hooks;

/*
 * Told of the signature in each report, which is empty if that tells of no crash, and NULL if it failed. `name` is the
 * trace's in the spool. It returns whether the report is to be logged, and may call save_hooks_add().
 */
struct signature_callback {
	bool (*call)(void *context, const char *name, const char *signature);
	void *context;
};

/* `config` and `helper` may change between calls, and outlive it. SIGCHLD must be blocked. */
int save_hooks_new(sd_event *loop, const struct config *config, const struct helper_user *helper,
		   struct signature_callback callback, struct save_hooks **ret, struct ptbuf_error *error);

/* Ends the children that still run. */
void save_hooks_free(struct save_hooks *hooks);

struct saved_trace {
	const char *path, *session, *trigger;
	const char *unit; /* or NULL */
	pid_t pid;        /* or 0 */
	int signal;       /* or 0 */
	bool wants_report;
};

/* Opens the trace and copies the rest. Failures, a full queue included, are logged. */
void save_hooks_add(struct save_hooks *hooks, const struct saved_trace *trace);

/* Whether reports are on, and so few are waiting that one for a draft would crowd none out. */
bool save_hooks_can_examine(const struct save_hooks *hooks);

/* Has the report made for a trace that is still a draft, and is open as `fd`. The callback follows unless this fails.
 */
int save_hooks_examine(struct save_hooks *hooks, const struct saved_trace *trace, int fd, struct ptbuf_error *error);
