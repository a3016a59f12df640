/* SPDX-License-Identifier: MIT */
/* A session's traces on their way out: to the spool, to a client's file, or to the reader of a stream. */
#pragma once

#include "ptd/session/session.h"

/* The full-mode trace, from now until the session stops. */
int recording_start_full(struct session *session, struct ptbuf_error *error);

/* Likewise, but what the reader cannot take is dropped, as a loss. `client` is answered at the end. */
int recording_start_stream(struct session *session, int fd, struct connection *client, struct ptbuf_error *error);

struct snapshot_order {
	struct batch *contents; /* the trigger and the rings, which are taken */
	pid_t pid;              /* the one process that it is about, or 0 */
	const struct trace_record_trigger *trigger;
	int fd;                    /* borrowed; -1 for the spool */
	struct connection *client; /* to answer when it is whole, or NULL */
	struct batch *history;     /* from recording_replay_history(), and taken; NULL for the present one */
};

/* Appends the sideband that those rings need, for a snapshot that is written much later. */
void recording_replay_history(const struct session *session, const struct batch *contents, pid_t pid,
			      struct batch *ret);

int recording_start_snapshot(struct session *session, const struct snapshot_order *order, struct ptbuf_error *error);

/* Abandons it. */
void recording_free(struct recording *recording);

/* Adds a record, after the image of `file` if there is one, to the full-mode trace and the streams. */
void recordings_add(struct session *session, const struct perf_event_header *record, struct mapped_file *file);

void recordings_finish(struct session *session);

/* Streams, and snapshots for a client's descriptor, do not count: a stop never waits for a reader. */
bool recordings_are_saving(const struct session *session);

void recordings_forget_session(const struct session *session);
void recordings_forget_client(struct daemon *daemon, const struct connection *client);

/* A trace could not be saved, and no client is waiting for just that one. */
void session_note_failure(struct session *session, int code, const struct ptbuf_error *error);
