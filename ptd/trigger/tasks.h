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
bool task_list_threads(pid_t pid, struct pid_list *list);
bool task_list_children(pid_t pid, struct pid_list *list);
bool task_list_file(const char *path, struct pid_list *list); /* one of numbers, such as cgroup.procs */

/* True for a zombie too. */
bool task_has_ended(pid_t pid);
