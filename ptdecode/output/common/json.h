/* SPDX-License-Identifier: MIT */
/* What ptdecode's JSON adds to base/json.h: its version, and how it writes addresses, ids and source lines. */
#pragma once

#include "base/json.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/output/common/writer.h"

#define JSON_VERSION 1

/* An object that starts with the version. */
struct json_object *json_new_document(void);

/* A string in hexadecimal, since many readers of JSON round large numbers. Null for 0. */
void json_set_address(struct json_object *object, const char *key, uint64_t address);

/* A pid, tid or CPU number. Null when it is negative, which stands for unknown. */
void json_set_id(struct json_object *object, const char *key, int32_t id);

/* Adds `file` and `line`, both null when there is no line. */
void json_set_source(struct json_object *object, const struct source_frame *source);

/* The members without the braces, to copy into many lines. Lives as long as the object. NULL without memory. */
const char *json_members(struct json_object *object, size_t *ret_size);

/* Writes the value on one line. If memory ran out while it was built, the writer fails with -ENOMEM instead. */
void json_write(struct writer *writer, struct json_object *value);
