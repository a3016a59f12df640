/* SPDX-License-Identifier: MIT */
/* Who a client is and what it may do. The kernel asks ptd nothing, so these checks are the only ones. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "libptbuf/ptbuf.h"

enum {
	RIGHTS_MAX_GROUPS = 1024
};

struct rights {
	bool is_admin; /* root, or the user that ptd runs as: may do all that ptd can */
	uid_t uid;
	gid_t gid;
	size_t group_count;
	gid_t groups[RIGHTS_MAX_GROUPS];
};

/* With no supplementary groups. */
void rights_of_ids(uid_t uid, gid_t gid, struct rights *ret);
void rights_of_self(struct rights *ret);
int rights_of_peer(int socket, struct rights *ret, struct ptbuf_error *error);
int rights_of_user(const char *name, struct rights *ret, struct ptbuf_error *error);

bool rights_in_group(const struct rights *rights, const char *group_name);

/* Whether a session or a trace of `owner` exists as far as this client can tell. */
bool rights_cover(const struct rights *rights, uid_t owner);

/* The rule of ptrace: all its user and group ids are the client's, it is dumpable, and it has no capabilities. */
int rights_check_process(const struct rights *rights, pid_t pid, struct ptbuf_error *error);

/* Has the calling thread use files as that user, until it is called with rights_of_self(). Only root can. */
bool rights_assume(const struct rights *rights);

/* Opens a regular file for reading, as the client. Returns the descriptor or a negative errno. */
int rights_open(const struct rights *rights, const char *path);

/* Whether a descriptor from a client proves that the client can read a regular file. */
bool is_readable_file(int fd);
