/* SPDX-License-Identifier: MIT */
#include "base/json.h"

#include <errno.h>
#include <json_visit.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"

struct json_object *get_member(const struct json_object *object, const char *key, enum json_type type)
{
	struct json_object *member = json_object_object_get(object, key);
	return json_object_is_type(member, type) ? member : NULL;
}

const char *get_text(const struct json_object *object, const char *key)
{
	return json_object_get_string(get_member(object, key, json_type_string));
}

uint64_t get_number(const struct json_object *object, const char *key)
{
	return json_object_get_uint64(get_member(object, key, json_type_int));
}

bool get_flag(const struct json_object *object, const char *key)
{
	return json_object_get_boolean(get_member(object, key, json_type_boolean));
}

size_t list_length(const struct json_object *list)
{
	return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

const char *list_text(const struct json_object *list, size_t index)
{
	return json_object_get_string(json_object_array_get_idx(list, index)) ?: "";
}

/* The user data of an object or list that lacks a part for want of memory. */
static char incomplete_mark;

static bool mark_incomplete(struct json_object *container, struct json_object *unused_part)
{
	json_object_put(unused_part);
	if (container)
		json_object_set_userdata(container, &incomplete_mark, NULL);
	return false;
}

bool put_member(struct json_object *object, const char *key, struct json_object *value)
{
	return (object && value && json_object_object_add(object, key, value) == 0) || mark_incomplete(object, value);
}

bool put_number(struct json_object *object, const char *key, uint64_t number)
{
	return put_member(object, key, json_object_new_uint64(number));
}

bool put_flag(struct json_object *object, const char *key, bool flag)
{
	return put_member(object, key, json_object_new_boolean(flag));
}

bool put_null(struct json_object *object, const char *key)
{
	return (object && json_object_object_add(object, key, NULL) == 0) || mark_incomplete(object, NULL);
}

bool put_text(struct json_object *object, const char *key, const char *text)
{
	return !text || put_member(object, key, json_object_new_string(text));
}

bool put_text_or_null(struct json_object *object, const char *key, const char *text)
{
	return text ? put_text(object, key, text) : put_null(object, key);
}

struct json_object *untrusted_string(const char *text)
{
	AUTO(freep) char *printable = text_printable(text, strnlen(text, PATH_MAX));
	return printable ? json_object_new_string(printable) : NULL;
}

bool put_untrusted(struct json_object *object, const char *key, const char *text)
{
	return !text || put_member(object, key, untrusted_string(text));
}

struct json_object *put_object(struct json_object *object, const char *key)
{
	struct json_object *member = json_object_new_object();
	return put_member(object, key, member) ? member : NULL;
}

struct json_object *put_list(struct json_object *object, const char *key)
{
	struct json_object *list = json_object_new_array();
	return put_member(object, key, list) ? list : NULL;
}

bool list_append(struct json_object *list, struct json_object *item)
{
	return (list && item && json_object_array_add(list, item) == 0) || mark_incomplete(list, item);
}

bool put_item(struct json_object *object, const char *key, struct json_object *item)
{
	return list_append(get_member(object, key, json_type_array) ?: put_list(object, key), item);
}

struct json_object *list_append_object(struct json_object *list)
{
	struct json_object *item = json_object_new_object();
	return list_append(list, item) ? item : NULL;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): json-c fixes the signature. */
static int stop_at_mark(struct json_object *value, UNUSED int flags, UNUSED struct json_object *parent,
			UNUSED const char *key, UNUSED size_t *index, UNUSED void *context)
{
	return json_object_get_userdata(value) == &incomplete_mark ? JSON_C_VISIT_RETURN_ERROR
								   : JSON_C_VISIT_RETURN_CONTINUE;
}

const char *json_text(struct json_object *value, int flags, size_t *ret_size)
{
	if (!value || json_c_visit(value, 0, stop_at_mark, NULL) < 0)
		return NULL;
	errno = 0; /* json-c leaves out what it has no memory for, and says nothing */
	const char *text = json_object_to_json_string_length(value, flags, ret_size);
	return errno == ENOMEM ? NULL : text;
}
