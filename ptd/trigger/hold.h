/* SPDX-License-Identifier: MIT */
/*
 * Stops a starting program, through ptrace, after its exec and after each file that it maps. The kernel lets it go
 * if ptd dies. The hold ends by itself at a signal, or once the program is plainly past its start.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <systemd/sd-event.h>

/* Called while the process is stopped. True ends the hold. */
typedef bool hold_handler(void *userdata, pid_t pid);

struct hold;

/* The holds that are in force. All zeroes is an empty list, which must not move. */
struct hold_list {
	struct hold *first;
};

/* Does nothing if the process cannot be held. SIGCHLD must be blocked. */
void hold_start(struct hold_list *list, sd_event *loop, pid_t pid, hold_handler *handler, void *userdata);

/* No handler is called after this. The processes are let go as the event loop runs on. */
void hold_end_all(struct hold_list *list);
