/* SPDX-License-Identifier: MIT */
/* A process's connection to ptd, which its threads share. Once ptd is gone every call fails at once. */
#pragma once

#include "protocol/soft.h"
#include "ptsoft/freestanding/lock.h"

struct link {
	int fd; /* -1 when there is no ptd */
	struct lock lock;
};

struct link_request {
	struct soft_message message; /* `tid` and `tsc` are filled in when left 0 */
	const void *tail;
	size_t tail_size;
	const int *fd;
	void *answer;
	size_t answer_size;
	int *answer_fd; /* left as it is when the answer carries none */
};

/* Takes `fd` over, and moves it to a number that the program is unlikely to want. */
void link_open(struct link *link, int fd);
void link_close(struct link *link);

/* Moves the connection to another number, since the program does want this one. */
void link_move(struct link *link);

/* Sends the message and waits for ptd to have dealt with it. */
bool link_request(struct link *link, struct link_request *request);

/* The same, for a caller that holds the lock. */
bool link_request_locked(struct link *link, struct link_request *request);

/* For a message that has no answer. */
void link_notify(struct link *link, struct soft_message message);

/* In a new child: makes a connection of its own, through its parent's, which it leaves open. */
void link_fork(struct link *link, int parent_fd, int parent_tid);

/* Whether ptd is still there. */
bool link_is_alive(struct link *link);

/* Connects to a ptd that has taken the session over, if it is root's or this user's. */
bool link_reconnect(struct link *link, const char *selection);
