/* SPDX-License-Identifier: MIT */
/* The client's half of the soft source: ptctl, never ptd, starts the command. */
#pragma once

#include "libptbuf/ptbuf.h"

/*
 * Makes the socket at which recorded programs announce themselves. It is the client's to make, since ptd may be in
 * another network namespace. Send it as source_target.channel_fd, and close it before the command starts: while any
 * copy outlives ptd, programs wait there for an answer. Returns the descriptor, which is close-on-exec.
 */
int soft_listen(struct ptbuf_error *error);

/* Says which programs to record, and where. `only` and `skip` are NULL-terminated globs. The caller frees *ret. */
int soft_selection(int channel, char *const *only, char *const *skip, char **ret, struct ptbuf_error *error);

/* As execvp(), but the command is recorded, with all that it starts. Returns only on failure, with errno set. */
void soft_exec(const char *selection, char *const *argv);
