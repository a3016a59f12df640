/* SPDX-License-Identifier: MIT */
/* ptdecode --gdb as a process of its own, so that it reads the trace while gdb starts. */
#pragma once

#include "base/ptbuf_error.h"

/*
 * Starts it, to last no longer than this process, which is to become gdb. `core` may be NULL. Returns a descriptor
 * whose path under /proc is the socket to connect to, or a negative errno. The socket has no other name, though for a
 * moment it has one in `scratch_folder`.
 */
int gdb_target_start(const char *trace, const char *core, const char *scratch_folder, struct ptbuf_error *error);
