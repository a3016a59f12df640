/* SPDX-License-Identifier: MIT */
/* Who a process's threads and children are at this moment. A process that is gone has none. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

struct pid_list {
	VEC(pid_t) pids;
};

static inline void pid_list_free(struct pid_list *list)
{
	VEC_FREE(&list->pids);
}

/* These append to `list`, and are false when memory ran out. */
bool pid_list_add_threads(struct pid_list *list, pid_t pid);
bool pid_list_add_children(struct pid_list *list, pid_t pid);
bool pid_list_add_file(struct pid_list *list, const char *path); /* one of numbers, such as cgroup.procs */

/* True for a zombie too. */
bool pid_has_ended(pid_t pid);
