/* SPDX-License-Identifier: MIT */
/*
 * A session's description, kept in the spool so that the next ptd can take it up: see resume.h. It is written at each
 * change, since a ptd that is killed has no last word. docs/systemd.md has the format.
 */
#pragma once

#include "ptd/session/manager.h"
#include "ptd/session/target.h"
#include "ptd/spool/store.h"

enum {
	STATE_VERSION = 1
};

#define LOST_OUTPUT_WARNING "since ptd restarted it saves to the spool, not to the file of -o"

struct session_state {
	struct json_object *first_processes; /* a list; some may have ended */
	bool is_on_pid;                      /* it was started on a running process, so no command will join it */
	bool is_resumed;                     /* an earlier ptd started it */
	bool has_lost_output;                /* an earlier ptd had a file for its next trace */
	struct json_object *written;         /* what the file holds, or NULL */
	sd_event_source *timer;
	struct ptbuf_error write_failure; /* empty while the file is up to date */
	struct ptbuf_error not_resumed;   /* what an earlier ptd did for it and this one does not; or empty */
};

/* A first process has been attached to. */
void state_add_process(struct session *session, pid_t pid, const struct attachment *attachment);

/* Writes the file if it is out of date. A session of ptctl record has none. */
void state_save(struct session *session);

/* The same after a short while, for changes that may come in great numbers. */
void state_save_soon(struct session *session);

void state_remove(const struct session_manager *manager, uid_t owner, const char *name);
void state_clear(struct session_state *state);

struct store state_store(const struct session_manager *manager);

/* Whether the process in a description still runs, and its pid has not passed to another. */
bool state_process_runs(const struct json_object *process);

/* Whether a description was written since the machine last started. */
bool state_is_of_this_boot(const struct json_object *description);
