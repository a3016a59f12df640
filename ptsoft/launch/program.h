/* SPDX-License-Identifier: MIT */
/* Finding and examining programs, for callers that have a libc. Safe after vfork(): no malloc(). */
#pragma once

#include <limits.h>

#include "ptsoft/launch/resolve.h"

/* As program_resolve(), but false with errno set. */
bool program_examine(const char *file, struct program *program);

/* Whether glibc's loader starts it, and it will not object to a preloaded library. */
bool program_takes_preload(const struct program *program, char *const envp[]);

/* Searches PATH as execvp() does. False, with errno set, when nothing there can be executed. */
bool program_find(const char *name, char ret_path[PATH_MAX]);
