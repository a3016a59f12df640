/* SPDX-License-Identifier: MIT */
/* The sessions of one ptd, and what they share. */
#pragma once

#include <sys/queue.h>
#include <systemd/sd-event.h>

#include "ptd/config/config.h"
#include "ptd/recording/mapped_files.h"
#include "ptd/session/client.h"

struct session_manager {
	sd_event *loop;
	struct config config;
	bool is_private; /* it serves the one client that started it, and has no spool */
	bool is_closing;

	struct mapped_files files;
	struct spool *spool;
	struct save_hooks *save_hooks;
	struct crash_monitor *crash_monitor; /* loaded when first needed */

	sd_event_source *review_timer;

	TAILQ_HEAD(, session) sessions;
	LIST_HEAD(, failed_session) failed;
	LIST_HEAD(, open_trace) open_traces; /* of all sessions, and some that have outlived theirs */
};

/* Stops every session, leaving its description for the next ptd, and ends the event loop once their traces are written.
 */
void manager_close(struct session_manager *manager);

/* Ends the event loop if ptd is closing and no session or trace is left. */
void manager_exit_if_done(struct session_manager *manager);

/* Looks again, from the event loop, at whatever waits for another session or a candidate to go. */
void manager_review_soon(struct session_manager *manager);

/* The same within some seconds, since nothing tells when another program stops tracing a process. */
void manager_review_later(struct session_manager *manager);

/* The client has hung up: nothing more is told to it, and the sessions that it owns stop. */
void manager_forget_client(struct session_manager *manager, const struct session_client *client);

/* Frees all that it holds, at once. */
void manager_clear(struct session_manager *manager);
