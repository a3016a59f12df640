/* SPDX-License-Identifier: MIT */
/*
 * Reads and builds json-c's objects without a check at each step.
 *
 * A put function returns false, or NULL, when memory ran out, and takes a NULL object or value to mean the same. Its
 * caller need not look: the object or list that lacks a part is marked, and json_text() refuses whatever holds it.
 */
#pragma once

#include <json.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"

DEFINE_CLEANUP(struct json_object *, json_object_put)

/* A member that is missing or of another type reads as NULL, 0 or false. */
struct json_object *get_member(const struct json_object *object, const char *key, enum json_type type);
const char *get_text(const struct json_object *object, const char *key);
uint64_t get_number(const struct json_object *object, const char *key);
bool get_flag(const struct json_object *object, const char *key);

/* Anything but a list reads as an empty one. */
size_t list_length(const struct json_object *list);
const char *list_text(const struct json_object *list, size_t index);

/* Each adds a member. put_member() owns `value` from then on, even when it fails. */
bool put_member(struct json_object *object, const char *key, struct json_object *value);
bool put_number(struct json_object *object, const char *key, uint64_t number);
bool put_flag(struct json_object *object, const char *key, bool flag);
bool put_null(struct json_object *object, const char *key);

/* For NULL text, the first leaves the member out and the second makes it null. */
bool put_text(struct json_object *object, const char *key, const char *text);
bool put_text_or_null(struct json_object *object, const char *key, const char *text);

/* For bytes that a user or a traced program chose: made printable, and cut at PATH_MAX. NULL is left out. */
bool put_untrusted(struct json_object *object, const char *key, const char *text);
struct json_object *untrusted_string(const char *text);

/* Each adds an empty member and returns it, to be filled. It belongs to `object`. */
struct json_object *put_object(struct json_object *object, const char *key);
struct json_object *put_list(struct json_object *object, const char *key);

/* Both own `item` from then on. put_item() appends to the list named `key`, and adds that list if it is missing. */
bool list_append(struct json_object *list, struct json_object *item);
bool put_item(struct json_object *object, const char *key, struct json_object *item);

/* Appends an empty object and returns it, to be filled. */
struct json_object *list_append_object(struct json_object *list);

/*
 * The text of `value`, as json-c's JSON_C_TO_STRING_* `flags` say. It lives until `value` is freed or written again.
 * NULL when memory ran out, now or while any part of `value` was built. `ret_size` may be NULL.
 */
const char *json_text(struct json_object *value, int flags, size_t *ret_size);
