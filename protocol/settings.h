/* SPDX-License-Identifier: MIT */
/*
 * How a session captures. A flag of ptctl, a key of the config and a member of a request's "settings" are one thing
 * with one name, and are read here. Settings travel and are compared as a JSON object of texts and lists of texts.
 */
#pragma once

#include <sched.h>

#include "protocol/message.h"
#include "tracefile/embed.h"

enum {
	SESSION_NAME_MAX = 96,
	SETTINGS_MAX_ITEMS = 64,   /* in one list */
	SETTINGS_MAX_BYTES = 4096, /* in one value or list, so that a session's status fits in a message */
};

enum source_kind {
	SOURCE_HW,
	SOURCE_SOFT,
	SOURCE_SAMPLE,
	SOURCE_KINDS
};

struct trigger {
	enum trace_trigger_kind kind;
	const char *text;
	char *symbol; /* for call: and slow: */
	char *file;   /* where to look for the symbol, or NULL */
	uint64_t min_duration;
};

struct settings {
	struct json_object *json;               /* owns the texts below */
	enum source_kind sources[SOURCE_KINDS]; /* to try in order; none for auto */
	size_t source_count;
	bool full_mode;
	enum embed_mode embed;
	uint64_t ring_bytes, memory_bytes, aux_sample_bytes;
	bool topdown;
	const char *event, *filter;
	char *only[SETTINGS_MAX_ITEMS + 1], *skip[SETTINGS_MAX_ITEMS + 1];
	VEC(struct trigger) triggers;
	const char *unit, *cgroup;
	cpu_set_t cpus;
	pid_t pid;
};

/* Checks one value and puts it in `json` in its standard spelling. The values of on, only and skip add up. */
int settings_put(struct json_object *json, const char *key, const char *value, struct ptbuf_error *error);

/* Whether a value is valid but may not mean what was meant. `ret` then has a line for the user. */
bool setting_deserves_warning(const char *key, const char *value, struct ptbuf_error *ret);

/* Reads untrusted `json` into zeroed settings, which need settings_clear() whatever the outcome. */
int settings_read(struct settings *settings, const struct json_object *json, struct ptbuf_error *error);
void settings_clear(struct settings *settings);

/* Adds a trigger unless it is there already. */
int settings_add_trigger(struct settings *settings, const char *text, struct ptbuf_error *error);
bool settings_have_triggers(const struct settings *settings, const struct json_object *texts);
/* Takes back all but the first `count`. */
void settings_keep_triggers(struct settings *settings, size_t count);
const struct trigger *settings_trigger(const struct settings *settings, enum trace_trigger_kind kind);

bool settings_have_target(const struct settings *settings);

const char *trigger_kind_name(enum trace_trigger_kind kind);

int check_session_name(const char *name, struct ptbuf_error *error);
