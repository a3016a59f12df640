/* SPDX-License-Identifier: MIT */
/* ptd.conf and its drop-ins. */
#pragma once

#include "base/vec.h"
#include "protocol/message.h"

#define DEFAULT_CONFIG SYSCONFDIR "/ptd/ptd.conf"
#define DEFAULT_GROUP "ptd"
#define DEFAULT_HELPER_USER "nobody"
#define DEFAULT_SPOOL LOCALSTATEDIR "/spool/ptd"

struct session_config {
	char *name;
	char *user;                   /* its owner; NULL for ptd's own user */
	struct json_object *settings; /* as settings_put() makes them, and accepted by settings_read() */
	struct json_object *places;   /* "FILE:LINE" for each key that was given */
};

/* Each member is the key of that name in [daemon]. No text but on_save is ever NULL. */
struct config {
	char *socket, *spool;
	char *group;       /* whose members may trace their own processes */
	char *helper_user; /* whom ptd-helper becomes */
	char *on_save;
	uint64_t on_save_timeout;
	uint64_t spool_max_size, spool_max_files, spool_max_age; /* 0 for no limit */
	uint64_t rate_burst, rate_interval;                      /* saved traces for each session; 0 for no limit */
	uint64_t report_timeout, report_memory;                  /* a timeout of 0 turns reports off */
	uint64_t user_memory, user_connections, user_sessions;   /* for each user but root */
	VEC(struct session_config) sessions;
};

/* Durations are in nanoseconds. */
int config_defaults(struct config *ret, struct ptbuf_error *error);

/*
 * Reads `path` and then PATH.d/NAME.conf by name, over the defaults. NULL is DEFAULT_CONFIG, which need not exist.
 * An error names the file and line, and leaves `ret` untouched.
 */
int config_load(const char *path, struct config *ret, struct ptbuf_error *error);

void config_clear(struct config *config);
