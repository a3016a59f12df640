/* SPDX-License-Identifier: MIT */
/* The control socket and its connections. Nothing here ever waits for a client. */
#pragma once

#include "ptd/session/manager.h"

struct server {
	struct session_manager *manager;
	sd_event_source *listening_socket;
	bool is_inherited; /* that socket is systemd's, and outlives ptd */
	LIST_HEAD(, connection) connections;
};

struct connection {
	struct session_client client; /* first, so that its callbacks can cast it */
	LIST_ENTRY(connection) link;
	struct session_manager *manager;
	sd_event_source *socket;
	struct rights rights;
	bool awaits_answer;
	VEC(struct message) unsent;
	size_t sent_count; /* of those in `unsent` */
};

/* Listens at `path`, unless systemd has passed a socket. */
int server_listen(struct server *server, const char *path, struct ptbuf_error *error);

/* For when ptd is about to end. If the socket outlives it, new clients wait there for the next ptd. */
void server_hand_over(struct server *server);

/* Serves a socket that is connected already, and takes it over. */
int server_adopt(struct server *server, int fd, struct ptbuf_error *error);

/* Closes the connections, without telling the sessions. */
void server_close(struct server *server);

/* Each takes or makes a message and queues it. The last two end the request. None closes the connection. */
void connection_send(struct connection *connection, struct message *message);
void connection_notify(struct connection *connection, const char *text);
void connection_answer(struct connection *connection, struct message *ok);
void connection_refuse(struct connection *connection, int code, const struct ptbuf_error *error);
