/* SPDX-License-Identifier: MIT */
/*
 * Decides when a trace is saved. A program may handle a fault and go on, so the rings are copied when the signal is
 * delivered, and the copy is saved only if the process then dies of it.
 */
#pragma once

#include "protocol/message.h"
#include "ptd/recording/record_queue.h"
#include "ptd/session/client.h"
#include "ptd/session/panics.h"
#include "ptd/source/sink.h"
#include "ptd/system/rate.h"

/* A fault that may yet turn out to be a crash. */
struct held_fault {
	struct process_fault fault;
	struct trace_handled_fault handled; /* the thread's fault before this one, which it seems to have survived */
	bool is_fatal;
	bool has_rings;
	struct record_queue rings; /* as they were at that moment */
};

/*
 * The snapshot of a child that died of SIGKILL under ptctl record, which saves only one. A test script often kills its
 * own children to tidy up, so this is kept back in case a real failure follows.
 */
struct held_kill {
	struct trace_record_trigger trigger; /* its kind is 0 when there is none */
	struct record_queue contents, sideband;
};

struct session_triggers {
	struct trace_record_trigger first; /* that fired; its kind is 0 until one has */
	VEC(struct held_fault) faults;
	panic_excerpts panics;
	struct held_kill kill;
	struct trace_record_trigger unsaved_crash; /* the latest crash that no trigger asked to save */
	unsigned dropped_kinds; /* a bit for each kind of trigger that fired after ptctl record had its snapshot */
	bool has_timed_out;
	struct rate_limit copy_rate, panic_rate;
};

/* Adds all of a list of triggers, or none. */
int session_add_triggers(struct session *session, const struct json_object *texts, struct ptbuf_error *error);

/* Answers `client` when the trace is whole. `fd` is -1 for the spool. */
int session_snapshot_now(struct session *session, int fd, struct session_client *client, struct ptbuf_error *error);

/* ptctl record has waited for its command, and `status` is what wait() gave. */
void session_command_ended(struct session *session, int status);

/* Fires the trigger of ptctl record --timeout. Exits after this fire nothing. */
void session_time_out(struct session *session);

/* Saves the held kill, if there is one, for when no later trigger can take its place. */
void session_save_kill(struct session *session);

/* Frees the held faults, panics and kill, unsaved. */
void session_drop_faults(struct session *session);

/* Callbacks of struct sink_ops. `context` is the session. */
void session_on_fault(void *context, const struct process_fault *fault);
void session_on_exit(void *context, const struct process_exit *exit);
void session_on_probe(void *context, const struct probe_hit *hit);
