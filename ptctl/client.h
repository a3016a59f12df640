/* SPDX-License-Identifier: MIT */
/* A connection to ptd. See docs/protocol.md. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "ptd/control/message.h"

/* ptd was not there, or went away, as opposed to refusing. */
#define EPTD_DOWN ENOTCONN

struct client {
	int socket;
	pid_t private_daemon; /* or 0 */
};

#define NO_CLIENT ((struct client){ .socket = -1 })

/* To the ptd at PTD_SOCKET, or the system's. */
int client_connect(struct client *client, struct ptbuf_error *error);

/* Starts a ptd that serves this connection alone, and ends with it. */
int client_start_private(struct client *client, struct ptbuf_error *error);

/* Waits for a private ptd to finish. */
void client_close(struct client *client);

/* `name` may be NULL. */
struct message request_new(const char *request, const char *name);

/*
 * Sends a request and waits for its result, printing the notices that come meanwhile. The items of a listing become the
 * list "items" of the reply. ptd's errors keep their errno. `ret_reply` may be NULL.
 */
int client_call(const struct client *client, const struct message *request, struct message *ret_reply,
		struct ptbuf_error *error);

/* The same on a connection of its own. */
int call_daemon(const struct message *request, struct message *ret_reply, struct ptbuf_error *error);

/* For when the socket is readable between two requests. */
int client_print_notice(const struct client *client, struct ptbuf_error *error);

/* Prints the error, if there was one, and returns the exit code. */
int conclude(int result, const struct ptbuf_error *error);

/* The same for a request about a session: where there is none, it says what to type. `name` may be NULL. */
int conclude_session(int result, const struct ptbuf_error *error, const char *name);
