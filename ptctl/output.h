/* SPDX-License-Identifier: MIT */
/* A file that takes the place of an older one only when told to, so that a failure loses nothing. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "protocol/message.h"

struct output {
	int fd;
	bool is_regular;          /* otherwise it is a pipe or a device, and is written directly */
	char path[PATH_MAX];      /* with links resolved */
	char temporary[PATH_MAX]; /* empty once there is none */
};

#define NO_OUTPUT ((struct output){ .fd = -1 })

/* "-" is standard output. */
int output_open(struct output *output, const char *path, struct ptbuf_error *error);

/* Opens it, unless `path` is NULL, and adds it to a request. */
int output_add_to(struct output *output, const char *path, struct message *request, struct ptbuf_error *error);

/* output_add_to() for a session that outlives ptctl: an older file stays until ptd has a whole trace to put in its
 * place. */
int output_leave_to(struct output *output, const char *path, struct message *request, struct ptbuf_error *error);

int output_write(const struct output *output, const void *bytes, size_t size, struct ptbuf_error *error);

/* Puts the file in place. It may still be written afterwards. Does nothing the second time, or to NO_OUTPUT. */
int output_commit(struct output *output, struct ptbuf_error *error);

/* Removes the file unless it was committed. */
void output_close(struct output *output);

/* Fails when `path`, which may be NULL, is the program or a file that its arguments name, unless that is a trace. */
int output_refuse_command(const char *path, char *const *command, const char *program, struct ptbuf_error *error);

/* Fails for a .zst name. Only ptctl compresses, so a stream, or a file that ptd writes later, cannot have one. */
int output_refuse_compression(const char *path, struct ptbuf_error *error);

bool names_compressed_file(const char *path);
bool names_standard_output(const char *path);
