/* SPDX-License-Identifier: MIT */
/* The conventions of ptdecode's JSON, over json-c. */
#pragma once

#include <json.h>

#include "base/cleanup.h"
#include "ptdecode/image/lines.h"
#include "ptdecode/output/writer.h"

#define JSON_VERSION 1

DEFINE_CLEANUP(struct json_object *, json_object_put)

/* An object that starts with the version. */
struct json_object *json_new_document(void);

/* Each adds a member. NULL text, and an address of 0, become null. */
void json_set_text(struct json_object *object, const char *key, const char *text);
void json_set_count(struct json_object *object, const char *key, uint64_t count);
void json_set_flag(struct json_object *object, const char *key, bool flag);
void json_set_address(struct json_object *object, const char *key, uint64_t address);
void json_set_id(struct json_object *object, const char *key, int32_t id);           /* null when negative */
void json_set_source(struct json_object *object, const struct source_frame *source); /* `file` and `line` */
struct json_object *json_set_array(struct json_object *object, const char *key);
struct json_object *json_set_object(struct json_object *object, const char *key);

/* Appends a new object to an array. */
struct json_object *json_append_object(struct json_object *array);

/* The object's members without the braces, to copy into many lines. Lives as long as the object. */
const char *json_members(struct json_object *object, size_t *ret_size);

/* On one line. */
void json_write(struct writer *writer, struct json_object *value);
