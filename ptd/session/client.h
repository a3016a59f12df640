/* SPDX-License-Identifier: MIT */
/* How a session tells whoever made a request what has come of it. ptd/control/ turns each call into a message. */
#pragma once

#include <stdint.h>

#include "libptbuf/ptbuf.h"

struct session;

/* Embedded in the client's own state. Call manager_forget_client() before that is freed. */
struct session_client {
	const struct session_client_ops *ops;
};

/* None may free the client or a session. All but `notice` end the client's request. */
struct session_client_ops {
	/* One line for the user. */
	void (*notice)(struct session_client *client, const char *text);
	/* A snapshot or a stream is whole. `session` is NULL if that has ended, and `spool_path` outside the spool. */
	void (*saved)(struct session_client *client, const char *session, const char *spool_path, uint64_t bytes);
	/* The session has stopped and its traces are whole. It is freed on return. */
	void (*stopped)(struct session_client *client, const struct session *session);
	void (*failed)(struct session_client *client, int code, const struct ptbuf_error *error);
};
