/* SPDX-License-Identifier: MIT */
/* The traces that a session is writing: what goes into each, and who is told when it is whole. */
#pragma once

#include "ptd/recording/record_queue.h"
#include "ptd/session/client.h"
#include "ptd/session/manager.h"
#include "ptd/source/source.h"
#include "ptd/spool/save_hooks.h"

struct session_traces {
	struct record_queue *snapshot; /* takes what the source hands over, during session_copy_rings() */
	bool is_last_drain;
	sd_event_source *stream_timer;

	char *last_path;      /* in the spool */
	uint64_t saved_bytes; /* the size of the latest trace that no client was waiting for */
	int failure;          /* 0, or why such a trace could not be saved */
	struct ptbuf_error failure_reason;
	struct {
		uint64_t bytes, losses, snapshots, suppressed;
	} counts;
};

/* Starts the full-mode trace, which runs until the session stops. */
int session_start_full(struct session *session, struct ptbuf_error *error);

/* Starts a second copy of it from this moment on, which drops what its reader cannot take. `client` is told at its end.
 */
int session_start_stream(struct session *session, int fd, struct session_client *client, struct ptbuf_error *error);

/* Appends the present contents of the source's rings to `ret`. */
int session_copy_rings(struct session *session, const struct source_snapshot *which, struct record_queue *ret,
		       struct ptbuf_error *error);

/* Appends the sideband that is needed to decode the rings in `contents`. `pid` is as in struct snapshot_order. */
void session_synthesize_sideband(const struct session *session, struct record_queue *contents, pid_t pid,
				 struct record_queue *ret);

struct snapshot_order {
	struct record_queue *contents; /* the trigger and the rings, which are taken */
	pid_t pid;                     /* the one process that it is about, or 0 */
	const struct trace_record_trigger *trigger;
	int fd;                        /* borrowed; -1 for the spool */
	struct session_client *client; /* to tell when it is whole, or NULL */
	struct record_queue
		*sideband; /* from an earlier session_synthesize_sideband(), and taken; NULL for the present sideband */
};

/* `ret_path`, unless NULL, gets what the trace will be called if it goes to the spool. That lasts while it is written.
 */
int session_start_snapshot(struct session *session, const struct snapshot_order *order, const char **ret_path,
			   struct ptbuf_error *error);

/* It points into the session and at `path`. */
struct saved_trace session_describe_trace(const struct session *session, const struct trace_record_trigger *trigger,
					  const char *path);

/* Logs that a trace is in the spool, and has the hooks run. */
void session_announce_trace(struct session *session, const struct saved_trace *trace, uint64_t bytes);

/* Adds a record, after the image of `file` if there is one, to the full-mode trace and the streams. */
void session_add_to_traces(struct session *session, const struct perf_event_header *record, struct mapped_file *file);

/* Stops the source for good, and takes what is left in its rings however far behind the writing is. */
void session_drain_last(struct session *session);

/* Ends the full-mode trace and the streams. */
void session_finish_traces(struct session *session);

/* Streams, and snapshots for a client's descriptor, do not count: a stop never waits for a reader. */
bool session_is_saving(const struct session *session);

/* Whether a snapshot of a trigger at `time` or before, and for no client's descriptor, is still being written. */
bool session_is_saving_up_to(const struct session *session, uint64_t time);

/* Abandons the traces that session_is_saving() counts. The others go on without the session. */
void session_traces_clear(struct session *session);

/* Abandons the traces that go to the client's own descriptors. One for the spool is still written. */
void open_traces_forget_client(struct session_manager *manager, const struct session_client *client);

/* Abandons it. */
void open_trace_free(struct open_trace *trace);

/* A trace could not be saved, and no client is waiting for just that one. */
void session_note_failure(struct session *session, int code, const struct ptbuf_error *error);

/* Callbacks of struct sink_ops. `context` is the session. */
bool session_on_trace(void *context, const struct trace_piece *piece);
void session_on_loss(void *context, const struct trace_record_loss *loss);
void session_on_round(void *context);
