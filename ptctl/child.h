/* SPDX-License-Identifier: MIT */
/* The command that ptctl record runs, and all that it starts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "libptbuf/ptbuf.h"

struct child_process {
	pid_t pid;
	int release_fd;        /* a socket: the child waits at the other end until child_release() */
	int signals;           /* readable when child_handle_signal() has work */
	pid_t unrelated;       /* another child of ours, which is no part of the command */
	int *unrelated_status; /* gets its wait status, should it end */
	bool has_ended;
	bool was_interrupted; /* a signal has asked us, and so it, to stop */
	int status;
};

#define NO_CHILD ((struct child_process){ .release_fd = -1, .signals = -1 })

/*
 * Forks a process that waits for child_release(). From here on, signals that ask us to stop are the child's.
 * With `keep_orphans`, its descendants stay ours when their parents end. `stdout_fd` becomes its standard output.
 */
int child_prepare(struct child_process *child, char *const *command, const char *selection, bool keep_orphans,
		  int stdout_fd, struct ptbuf_error *error);

void child_release(struct child_process *child, bool under_soft_source);

/* Passes a signal on, or collects what has ended. */
void child_handle_signal(struct child_process *child);

bool child_has_descendants(const struct child_process *child);

/* Ends the command and its descendants: with SIGTERM and, if they linger, SIGKILL. */
void child_terminate(struct child_process *child);

/* A child that was never released exits without running the command. */
void child_close(struct child_process *child);

/* Returns the command's exit code or, where a signal ended it, dies of the same. */
int exit_like(int status);

/* A timeout for poll(). `deadline` is on CLOCK_MONOTONIC, and 0 never comes. */
int milliseconds_until(uint64_t deadline);
