/* SPDX-License-Identifier: MIT */
/* One packet on the control socket: a JSON object, and descriptors that its "fds" list names. See docs/protocol.md. */
#pragma once

#include <json.h>
#include <stdbool.h>
#include <sys/un.h>

#include "base/cleanup.h"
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

int message_send(int socket, const struct message *message, struct ptbuf_error *error);

/* 1 for a message, 0 when the other side has gone. -EBADMSG and -ENOMEM leave the socket usable. */
int message_receive(int socket, struct message *ret, struct ptbuf_error *error);

int socket_address(const char *path, struct sockaddr_un *ret, struct ptbuf_error *error);

/* A member that is missing or of another type reads as NULL, 0 or false. */
struct json_object *get_member(const struct json_object *object, const char *key, enum json_type type);
const char *get_text(const struct json_object *object, const char *key);
uint64_t get_number(const struct json_object *object, const char *key);
bool get_flag(const struct json_object *object, const char *key);

/* Likewise, anything but a list is an empty one. */
size_t list_length(const struct json_object *list);
const char *list_text(const struct json_object *list, size_t index);

/*
 * These take `value` or `item`. False says that memory ran out, which a NULL object or value also stands for. Builders
 * of messages need not look: the object remembers, passes that on when it is put in another, and message_send() fails.
 */
bool put_member(struct json_object *object, const char *key, struct json_object *value);
bool put_number(struct json_object *object, const char *key, uint64_t number);
bool put_flag(struct json_object *object, const char *key, bool flag);
bool put_item(struct json_object *object, const char *key, struct json_object *item); /* appends to a list */

/* Both leave out NULL. The second is for bytes that a user or a traced program chose, and cuts them at PATH_MAX. */
bool put_text(struct json_object *object, const char *key, const char *text);
bool put_untrusted(struct json_object *object, const char *key, const char *text);
struct json_object *untrusted_string(const char *text);

DEFINE_CLEANUP(struct json_object *, json_object_put)
