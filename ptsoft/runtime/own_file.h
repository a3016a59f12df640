/* SPDX-License-Identifier: MIT */
/* To the kernel, the process's executable is the runtime. The program gets its own file when it asks /proc for that. */
#pragma once

#include "ptsoft/runtime/thread.h"

/* `fd` is open on the program's file, at `path`. */
void own_file_set(int fd, const char *path);
const char *own_file_path(void);

/* Whether `path` is /proc/self/NAME, in any of its spellings. */
bool is_own_proc_file(const struct thread *thread, const char *path, const char *name);

/* For the system calls that take a path, in the register `path` of `call`. */
long emulate_path_call(struct thread *thread, struct registers *call, uint64_t *path, bool follows_links);
long emulate_readlink(struct thread *thread, uint64_t path, uint64_t buffer, int size);
