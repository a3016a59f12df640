/* SPDX-License-Identifier: MIT */
/* Making the request that starts a session, and running the command that it is for. */
#pragma once

#include <limits.h>

#include "ptctl/options.h"

/* Adds the settings, the filter's ranges and, for --pid, the process. */
int request_add_settings(struct message *request, const struct options *options, struct ptbuf_error *error);

/* Finds the program on PATH. Returns 0, or prints why not and returns the exit code for that. */
int find_command(char *const *command, char ret_path[PATH_MAX]);

/* `pid` is about to run `command`. `channel` comes from soft_listen(). */
int request_add_command(struct message *request, pid_t pid, char *const *command, const char *program, int channel,
			struct ptbuf_error *error);

bool uses_soft_source(const struct message *reply);

/* Makes the `selection` for become_command() from the "only" and "skip" in `settings`. The caller frees it. */
int make_selection(int channel, const struct json_object *settings, char **ret, struct ptbuf_error *error);

/* Execs it: under the soft source unless `selection` is NULL. Returns the exit code for a failure, which it prints. */
int become_command(char *const *command, const char *selection);
