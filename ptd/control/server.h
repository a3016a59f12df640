/* SPDX-License-Identifier: MIT */
/* The control socket and its connections. Nothing here ever waits for a client. */
#pragma once

#include "ptd/daemon.h"

struct connection {
	LIST_ENTRY(connection) link;
	struct daemon *daemon;
	sd_event_source *socket;
	struct rights rights;
	bool awaits_answer;
	VEC(struct message) unsent;
	size_t sent_count; /* of those in `unsent` */
};

/* Listens at `path`, unless systemd has passed a socket. */
int server_listen(struct daemon *daemon, const char *path, struct ptbuf_error *error);

/* Serves a socket that is connected already, and takes it over. */
int server_adopt(struct daemon *daemon, int fd, struct ptbuf_error *error);

void server_close(struct daemon *daemon);

/* These accept NULL for a client that has gone, and take the message. None closes the connection. */
void connection_send(struct connection *connection, struct message *message);
void connection_notify(struct connection *connection, const char *text);
void connection_answer(struct connection *connection, struct message *ok);
void connection_refuse(struct connection *connection, int code, const struct ptbuf_error *error);
