/* SPDX-License-Identifier: MIT */
/* Chooses a session's source, and points it and the watchers at processes, a unit, a cgroup or CPUs. */
#pragma once

#include <limits.h>

#include "base/vec.h"
#include "protocol/settings.h"
#include "ptd/source/source.h"

struct session;

struct session_target {
	char unit[NAME_MAX + 1];             /* the name that systemd runs it under, or empty */
	struct json_object *command;         /* of the latest process that was launched */
	pid_t first_pid;                     /* the latest process that was attached to, as opposed to inherited */
	bool is_idle;                        /* no process is being traced */
	uint64_t start_realtime, start_time; /* when the source was opened, on the wall clock and the sideband's */

	struct unit_watch *unit_watch;
	struct ptbuf_error refusal; /* why a process of the unit is not traced; empty when all are */
	bool is_retrying;
	struct crash_watcher *crash_watcher;
	VEC(sd_event_source *) exit_watches; /* a pidfd for each process that was attached to */
};

extern const struct source_type *const source_types[SOURCE_KINDS];

struct attachment {
	int pidfd, channel_fd;
	struct json_object *command; /* for a process that is about to exec it; otherwise NULL */
	const char *program;
	bool is_descendant; /* of a first process that has ended, so that its own end fires no fail or exit */
};

int session_attach(struct session *session, const struct attachment *attachment, struct ptbuf_error *error);

/* Starts on the unit, cgroup or CPUs in the settings. With none of them, the session waits for session_attach(). */
int session_start(struct session *session, struct ptbuf_error *error);

/* Whether the session follows a unit, and by now traces that process as a part of it. */
bool session_traces_in_unit(struct session *session, pid_t pid);

/* Whether the unit seems never to be going to run. `ret` then has a line for the user. */
bool session_doubts_unit(const struct session *session, struct ptbuf_error *ret);

/* Tries again the unit's processes that could not be traced. Returns whether some still cannot. */
bool session_retry_unit(struct session *session);

struct target_text {
	char text[SETTINGS_MAX_BYTES + 16];
};

/* "unit web", "pid 123" or "exec", from settings as JSON and the latest first process, which may be 0. */
struct target_text describe_target(const struct json_object *settings, pid_t pid);

/* Lets go of the source and of all that watches the targets. */
void session_detach(struct session *session);

/* Callbacks of struct sink_ops. `context` is the session. */
void session_on_idle(void *context);
bool session_on_may_trace(void *context, pid_t pid);
