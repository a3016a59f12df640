/* SPDX-License-Identifier: MIT */
/*
 * Stops a starting program, through PTRACE_SEIZE, after its exec and after each file that it maps. The kernel lets it
 * go if ptd dies. It is also detached at its first signal, and after more system calls than any start-up takes.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <systemd/sd-event.h>

/* Called while the process is stopped. True detaches from it. */
typedef bool seize_handler(void *userdata, pid_t pid);

struct seized_process;

/* The processes that are seized. All zeroes is an empty list, which must not move. */
struct seized_list {
	struct seized_process *first;
};

/* Does nothing if the process cannot be seized. SIGCHLD must be blocked. */
void seize_start(struct seized_list *list, sd_event *loop, pid_t pid, seize_handler *handler, void *userdata);

/* No handler is called after this. The processes are let go as the event loop runs on. */
void seize_end_all(struct seized_list *list);
