/* SPDX-License-Identifier: MIT */
/* ptd's own small JSON files, in hidden folders of the spool. A folder that anybody else could write to is not read. */
#pragma once

#include "base/json.h"
#include "base/ptbuf_error.h"

/* A folder, which is made when it is first written to. */
struct store {
	int spool_fd;
	const char *name;
};

/* Replaces the file in one step. With `syncs` it is on the disk on return. */
int store_write(struct store store, const char *name, struct json_object *json, bool syncs, struct ptbuf_error *error);

/* NULL when there is no such file, or it is not JSON. */
struct json_object *store_read(struct store store, const char *name);

void store_remove(struct store store, const char *name);

/* Calls `visit` for each file, by name. It may write and remove files. */
void store_visit(struct store store, void (*visit)(void *context, const char *name), void *context);
