/* SPDX-License-Identifier: MIT */
/* One packet on the control socket: a JSON object, and descriptors that its "fds" list names. See docs/protocol.md. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "base/json.h"
#include "base/macro.h"
#include "libptbuf/ptbuf.h"

#define DEFAULT_SOCKET RUNSTATEDIR "/ptd/ptd.sock"

enum {
	PROTOCOL_VERSION = 1,
	MESSAGE_MAX_BYTES = 64 * KIB,
	MESSAGE_MAX_FDS = 16,
};

struct message {
	struct json_object *json;
	int fds[MESSAGE_MAX_FDS];
	size_t fd_count;
};

/* A message with "version" and one more key. */
struct message message_new(const char *key, const char *value);
void message_clear(struct message *message);

/* Adds a copy of `fd` under `name`. */
int message_add_fd(struct message *message, const char *name, int fd, struct ptbuf_error *error);

/* Still the message's. -1 when there is none of that name. */
int message_fd(const struct message *message, const char *name);

/* -ENOMEM when memory ran out while any part of it was built. */
int message_send(int socket, const struct message *message, struct ptbuf_error *error);

/* 1 for a message, 0 when the other side has gone. -EBADMSG and -ENOMEM leave the socket usable. */
int message_receive(int socket, struct message *ret, struct ptbuf_error *error);

int socket_address(const char *path, struct sockaddr_un *ret, struct ptbuf_error *error);
