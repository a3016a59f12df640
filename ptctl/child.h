/* SPDX-License-Identifier: MIT */
/* The command that ptctl record runs, and all that it starts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "libptbuf/ptbuf.h"

struct child {
	pid_t pid;
	int gate;        /* the child waits at the other end */
	int signals;     /* readable when child_handle_signal() has work */
	pid_t unrelated; /* another child of ours, which is no part of the command */
	bool has_ended;
	bool was_interrupted; /* a signal has asked us, and so it, to stop */
	int status;
};

#define NO_CHILD ((struct child){ .gate = -1, .signals = -1 })

/*
 * Forks a process that waits for child_release(). From here on, signals that ask us to stop are the child's.
 * With `keep_orphans`, its descendants stay ours when their parents end. `stdout_fd` becomes its standard output.
 */
int child_prepare(struct child *child, char *const *command, const char *selection, bool keep_orphans, int stdout_fd,
		  struct ptbuf_error *error);

void child_release(struct child *child, bool under_soft_source);

/* Passes a signal on, or collects what has ended. */
void child_handle_signal(struct child *child);

bool child_has_descendants(const struct child *child);

/* Ends the command and its descendants: with SIGTERM and, if they linger, SIGKILL. */
void child_terminate(struct child *child);

/* A child that was never released exits without running the command. */
void child_close(struct child *child);

/* Returns the command's exit code or, where a signal ended it, dies of the same. */
int exit_like(int status);

uint64_t monotonic_ns(void);

/* For poll(). A deadline of 0 never comes. */
int milliseconds_until(uint64_t deadline);
