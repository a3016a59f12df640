/* SPDX-License-Identifier: MIT */
/* Follows a systemd unit through its restarts, by watching the cgroup tree: no bus, and no change to the unit. */
#pragma once

#include <sys/types.h>
#include <systemd/sd-event.h>

#include "libptbuf/ptbuf.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

struct unit_watch;

/* Told of each process in the unit whose parent is not in it. It may be told of one again. */
typedef void (*unit_process_callback)(void *context, const char *unit_id, pid_t pid);

/* `unit` may be an alias, now or later, and need not be running. Calls back for present processes before it returns. */
int unit_watch_new(sd_event *loop, const char *unit, unit_process_callback callback, void *context,
		   struct unit_watch **ret, struct ptbuf_error *error);

/* Calls back for the unit's present processes, without waiting for inotify. */
void unit_watch_catch_up(struct unit_watch *watch);

void unit_watch_free(struct unit_watch *watch);
