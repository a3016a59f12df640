/* SPDX-License-Identifier: MIT */
/* A connection to ptd. See docs/protocol.md. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "protocol/message.h"

/* ptd was not there, or went away, as opposed to refusing. */
#define EPTD_DOWN ENOTCONN

struct client {
	int socket;
	int daemon_pidfd;     /* of whoever listens, or -1 */
	pid_t private_daemon; /* or 0 */
	int private_status;   /* its wait status, if it was reaped along with other children; or -1 */

	/* If set, it is called before each message of an answer is read. False gives up, with -ETIMEDOUT. */
	bool (*wait)(void *context);
	void *context;
};

#define NO_CLIENT ((struct client){ .socket = -1, .daemon_pidfd = -1, .private_status = -1 })

/* Connects to the ptd at PTD_SOCKET, or the system's. */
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

/* client_call() on a connection of its own. */
int call_daemon(const struct message *request, struct message *ret_reply, struct ptbuf_error *error);

/* Call it when the socket is readable between two requests. */
int client_print_notice(const struct client *client, struct ptbuf_error *error);

/* Prints the error, if there was one, and returns the exit code. */
int exit_code(int result, const struct ptbuf_error *error);

/* exit_code() for a request about a session: if there is none, it says what to type. `name` may be NULL. */
int session_exit_code(int result, const struct ptbuf_error *error, const char *name);

/* Sends a request about a session, prints the path of any trace that it put in the spool, and returns the exit code. */
int run_request(const struct message *request);
