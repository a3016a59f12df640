/* SPDX-License-Identifier: MIT */
/* The requests of docs/protocol.md. */
#pragma once

#include "ptd/control/server.h"

/* Answers now, or sees to it that an answer comes. */
void serve_request(struct connection *connection, const struct message *request);

/* One request while it is being served, and the reply that is being built for it. */
struct exchange {
	struct connection *connection;
	const struct message *request;
	struct session *session; /* the one that it names, for requests that act on one */
	struct message ok;
};

/* A handler returns 0 to have `ok` sent, this when the answer will come from elsewhere, or a negative errno. */
enum {
	ANSWER_COMES_LATER = 1
};

int serve_status(struct exchange *exchange, struct ptbuf_error *error);
int serve_traces(struct exchange *exchange, struct ptbuf_error *error);
int serve_open(struct exchange *exchange, struct ptbuf_error *error);
