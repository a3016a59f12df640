/* SPDX-License-Identifier: MIT */
/* The state of one ptd. */
#pragma once

#include <sys/queue.h>
#include <systemd/sd-event.h>

#include "ptd/config.h"
#include "ptd/session/files.h"

struct daemon {
	sd_event *loop;
	struct config config;
	bool is_private; /* it serves the one client that started it, and has no spool */
	bool is_closing;

	struct files files;
	struct spool *spool;
	struct followups *followups;
	struct crash_monitor *crash_monitor; /* loaded when first needed */
	sd_event_source *listener;

	TAILQ_HEAD(, session) sessions;
	LIST_HEAD(, recording) recordings;
	LIST_HEAD(, connection) connections;
};

/* Stops every session, and ends the event loop once their traces are written. */
void daemon_close(struct daemon *daemon);

/* Called whenever a session or a recording has gone. */
void daemon_settle(struct daemon *daemon);

/* Finds the mistakes that show only in a whole session, and names their file and line. */
int daemon_check_sessions(const struct config *config, bool checks_users, struct ptbuf_error *error);

/* Starts and stops configured sessions so that they match `daemon->config`. Failures are logged. */
void daemon_apply_sessions(struct daemon *daemon);
