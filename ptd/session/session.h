/* SPDX-License-Identifier: MIT */
/* A session: one source, the processes that it traces, what is known about them, and when to save it. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "ptd/daemon.h"
#include "ptd/session/history.h"
#include "ptd/session/settings.h"
#include "ptd/source/source.h"

struct connection;

/* At most `burst` things in any stretch of `interval` that starts with one of them. */
struct rate {
	uint64_t start, count;
};

/* A fault that may yet turn out to be a crash. */
struct held_fault {
	struct process_fault fault;
	bool is_fatal;
	bool has_rings;
	struct batch rings; /* as they were at that moment */
};

/* A helper's death by SIGKILL. It is often a test's way of tidying up, so it waits in case a real failure follows. */
struct held_kill {
	struct trace_record_trigger trigger; /* its kind is 0 when there is none */
	struct batch contents, history;
};

struct filters {
	struct source_filter items[MESSAGE_MAX_FDS];
	size_t count;
};

enum {
	SESSION_MAX_PROBES = 8
};

struct probes {
	struct source_probe items[SESSION_MAX_PROBES];
	size_t triggers[SESSION_MAX_PROBES]; /* the index of each among the settings' triggers */
	size_t count;
};

struct session {
	TAILQ_ENTRY(session) link;
	struct daemon *daemon;
	char name[SESSION_NAME_MAX + 1];
	char unit[NAME_MAX + 1]; /* the full name, or empty */
	struct rights rights;    /* its owner's */
	struct settings settings;
	struct json_object *configuration; /* as in the config, when it comes from there */
	struct json_object *command;       /* of the latest process that was launched */
	pid_t first_pid;

	struct connection *listener; /* gets the notices: the owning client, or one whose request is being served */
	struct connection *stopper;
	bool is_owned;
	bool is_idle, is_paused, is_stopping, has_timed_out;

	struct source_request request;
	struct source *source; /* NULL until there is something to trace */
	uint64_t start_realtime, start_time;
	char *filter_text;
	struct filters *filters;
	struct probes *probes;
	struct history history;
	struct batch *snapshot; /* while the source hands one over */
	bool is_last_drain;

	struct unit_watch *unit_watch;
	struct crash_watcher *crash_watcher;
	struct probe_watcher *probe_watcher;
	VEC(sd_event_source *) exit_watches;
	sd_event_source *probe_timer, *stream_timer;
	VEC(struct held_fault) faults;
	struct trace_record_trigger unsaved_crash; /* the latest that fired nothing */
	struct held_kill kill;
	unsigned dropped_kinds; /* a bit for each kind of trigger that came too late */
	struct rate save_rate, copy_rate, notice_rate;

	bool has_output;            /* it takes the first trace */
	int output_fd;              /* until a trace is written to it */
	bool replaces_output;       /* it holds an older file, to be emptied first */
	struct stat output_status;  /* as it was given */
	char output_path[PATH_MAX]; /* likewise, and then as it was taken */
	struct trace_record_trigger first_trigger;
	char *last_trace;
	uint64_t saved_bytes;
	int failure; /* of the latest trace that no client was waiting for */
	struct ptbuf_error failure_reason;
	struct {
		uint64_t bytes, losses, snapshots, suppressed;
	} counts;
};

/* ---- session.c ---- */

/* Checks the settings and the owner's rights and limits. It traces nothing yet. */
int session_new(struct daemon *daemon, const char *name, const struct rights *owner, const struct json_object *settings,
		struct session **ret, struct ptbuf_error *error);

/* At once, abandoning the traces that it is writing. */
void session_free(struct session *session);
DEFINE_CLEANUP(struct session *, session_free)

bool session_is_visible(const struct session *session, const struct rights *rights);

/* Names are each user's own. Root finds its own first, and then anybody's. */
struct session *session_find(struct daemon *daemon, const char *name, const struct rights *rights);

/* Ends tracing. The session is freed, and `client` answered, when its traces are whole, which may be at once. */
void session_stop(struct session *session, struct connection *client);

/* Called when one of its recordings has gone. */
void session_settle(struct session *session);

void sessions_forget_client(struct daemon *daemon, const struct connection *client);

uint64_t session_now(struct session *session);
bool rate_allows(struct rate *rate, uint64_t burst, uint64_t interval);

/* ---- target.c ---- */

struct attachment {
	int pidfd, channel_fd;
	struct json_object *command; /* for a process that is about to exec it; otherwise NULL */
	const char *program;
};

int session_attach(struct session *session, const struct attachment *attachment, struct ptbuf_error *error);

/* Starts on the unit, cgroup or CPUs in the settings. With none of them, the session waits for session_attach(). */
int session_start(struct session *session, struct ptbuf_error *error);

/* Whether the session follows a unit, and by now traces that process as a part of it. */
bool session_traces_in_unit(struct session *session, pid_t pid);

/* Lets go of the source and of all that watches the targets. */
void session_detach(struct session *session);

/* ---- output.c ---- */

/* Keeps a copy of `fd`. With `replaces`, what the file holds stays until there is a trace to put there. */
int session_set_output(struct session *session, int fd, bool replaces, struct ptbuf_error *error);

/* Whether the session's next trace, or its full-mode one, goes to that file. */
bool session_writes_to(const struct session *session, int fd);

/* Hands the output over, ready to be written. -1 means the spool. */
int session_take_output(struct session *session);

/* ---- sideband.c ---- */

/* Adds a private record about a process to the history and to the traces being written. */
void session_keep(struct session *session, enum trace_record_kind kind, const void *body, size_t body_size,
		  const void *tail, size_t tail_size);

/* ---- symbols.c ---- */

/* Takes the ranges and their files from `resolved`. `text` may be NULL. */
int session_set_filter(struct session *session, const char *text, const struct message *resolved,
		       struct ptbuf_error *error);

/* For a filter from the config, which no client has resolved. */
int session_resolve_filter(struct session *session, struct ptbuf_error *error);

/* Finds the functions of the call: and slow: triggers, in what `pid` is about to exec or else in what is mapped. */
int session_arm_probes(struct session *session, pid_t pid, const char *program, struct ptbuf_error *error);

/* Does that again in a moment, when a unit's new process has mapped its files. */
void session_arm_probes_soon(struct session *session);

void filters_free(struct filters *filters);
void probes_free(struct probes *probes);

/* ---- triggers.c ---- */

/* Adds all of a list of triggers, or none. */
int session_add_triggers(struct session *session, const struct json_object *texts, struct ptbuf_error *error);

/* Answers `client` when the trace is whole. `fd` is -1 for the spool. */
int session_snapshot_now(struct session *session, int fd, struct connection *client, struct ptbuf_error *error);

void session_command_ended(struct session *session, int status);
void session_time_out(struct session *session);

/* Saves the held kill, if there is one, since nothing better will come. */
void session_save_kill(struct session *session);
void session_drop_faults(struct session *session);
