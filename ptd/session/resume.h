/* SPDX-License-Identifier: MIT */
/*
 * Takes up the sessions that an earlier ptd described: see state.h. The rings do not live on, so tracing starts anew.
 * A session that cannot be started, from there or from the config, stays in view as a failed one.
 */
#pragma once

#include "ptd/session/manager.h"
#include "ptd/session/target.h"

struct failed_session {
	LIST_ENTRY(failed_session) link;
	char name[SESSION_NAME_MAX + 1];
	uid_t owner;
	struct target_text target;
	int code;
	struct ptbuf_error reason;
	struct json_object *description; /* NULL for one of the config */
};

/* Call it once, after the configured sessions have been started. */
void resume_sessions(struct session_manager *manager);

/* Takes up one, or adds it to the failed sessions. */
void resume_session(struct session_manager *manager, struct json_object *description);

/*
 * Scripts start their sessions again after a restart of ptd, so one that was resumed makes way for its owner's new one.
 * Frees it and returns its description, with which to resume it if the new one fails. NULL if there is none, or if that
 * would lose a trace or a command.
 */
struct json_object *resumed_session_displace(struct session_manager *manager, const char *name,
					     const struct rights *owner);

/* Logs the failure unless it was known, and keeps a copy in place of any of that name and owner. */
void failed_session_add(struct session_manager *manager, const struct failed_session *failure);

/* As session_find(). */
struct failed_session *failed_session_find(const struct session_manager *manager, const char *name,
					   const struct rights *rights);

/* Does nothing when there is none. Its description stays in the spool. */
void failed_session_forget(struct session_manager *manager, uid_t owner, const char *name);
void failed_session_free(struct failed_session *failure);

/* Tries again those whose target somebody else was tracing. */
void failed_sessions_retry(struct session_manager *manager);
