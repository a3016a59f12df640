/* SPDX-License-Identifier: MIT */
/* Moving code into a trace and out of it. Files that cannot be found are named through image_store_next_note(). */
#pragma once

#include "ptdecode/image/store.h"

/* Writes a copy of the trace to `path` that holds all the code it maps. Nothing is left there on failure. */
int spaces_pack(struct spaces *spaces, const char *path, struct ptbuf_error *error);

/* Writes the trace's files beneath `directory`, each at its recorded path, for perf's --symfs and gdb's sysroot. */
int spaces_extract(struct spaces *spaces, const char *directory, struct ptbuf_error *error);
