/* SPDX-License-Identifier: MIT */
/* Filters and function triggers: places in files, which the client or ptd-helper finds and ptd only passes on. */
#pragma once

#include "protocol/message.h"
#include "ptd/source/source.h"

struct session;

struct filters {
	struct source_filter items[MESSAGE_MAX_FDS];
	size_t count;
};

enum {
	SESSION_MAX_PROBES = 8
};

/* In place of a trigger's index, for the last probe: see panics.h. */
#define PANIC_PROBE SIZE_MAX

struct probes {
	struct source_probe items[SESSION_MAX_PROBES];
	size_t triggers[SESSION_MAX_PROBES]; /* the index of each among the settings' triggers */
	size_t count;
};

struct session_symbols {
	char *filter_text;
	struct filters *filters;
	struct probes *probes;
	struct probe_watcher *probe_watcher; /* only for a source without `watches_processes` */
	sd_event_source *probe_timer;
};

/* Takes the ranges and their files from `resolved`. `text` may be NULL. */
int session_set_filter(struct session *session, const char *text, const struct message *resolved,
		       struct ptbuf_error *error);

/* For a filter that no client has resolved. */
int session_resolve_filter(struct session *session, const char *text, struct ptbuf_error *error);

/* Finds the functions of the call: and slow: triggers, in what `pid` is about to exec or else in what is mapped. */
int session_arm_probes(struct session *session, pid_t pid, const char *program, struct ptbuf_error *error);

/* Calls session_arm_probes() once a unit's new process has mapped its files. */
void session_arm_probes_soon(struct session *session);

/* Removes the breakpoints, and cancels session_arm_probes_soon(). */
void session_unwatch_probes(struct session *session);

/* Once the source, which points into them, has been freed. */
void session_symbols_clear(struct session_symbols *symbols);
