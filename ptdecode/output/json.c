/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/json.h"

#include <inttypes.h>

enum {
	ONE_LINE = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE
};

struct json_object *json_new_document(void)
{
	struct json_object *document = json_object_new_object();
	json_set_count(document, "version", JSON_VERSION);
	return document;
}

void json_set_text(struct json_object *object, const char *key, const char *text)
{
	json_object_object_add(object, key, text ? json_object_new_string(text) : NULL);
}

void json_set_count(struct json_object *object, const char *key, uint64_t count)
{
	json_object_object_add(object, key, json_object_new_uint64(count));
}

void json_set_flag(struct json_object *object, const char *key, bool flag)
{
	json_object_object_add(object, key, json_object_new_boolean(flag));
}

void json_set_address(struct json_object *object, const char *key, uint64_t address)
{
	char text[sizeof("0xffffffffffffffff")];
	snprintf(text, sizeof(text), "0x%" PRIx64, address);
	json_set_text(object, key, address ? text : NULL);
}

void json_set_id(struct json_object *object, const char *key, int32_t id)
{
	json_object_object_add(object, key, id >= 0 ? json_object_new_int(id) : NULL);
}

void json_set_source(struct json_object *object, const struct source_frame *source)
{
	json_set_text(object, "file", source->path);
	json_object_object_add(object, "line", source->path ? json_object_new_uint64(source->line) : NULL);
}

struct json_object *json_set_array(struct json_object *object, const char *key)
{
	struct json_object *array = json_object_new_array();
	json_object_object_add(object, key, array);
	return array;
}

struct json_object *json_set_object(struct json_object *object, const char *key)
{
	struct json_object *member = json_object_new_object();
	json_object_object_add(object, key, member);
	return member;
}

struct json_object *json_append_object(struct json_object *array)
{
	struct json_object *item = json_object_new_object();
	json_object_array_add(array, item);
	return item;
}

const char *json_members(struct json_object *object, size_t *ret_size)
{
	const char *text = json_object_to_json_string_length(object, ONE_LINE, ret_size);
	if (!text)
		return NULL;
	*ret_size -= strlen("{}");
	return text + 1;
}

void json_write(struct writer *writer, struct json_object *value)
{
	const char *text = json_object_to_json_string_ext(value, ONE_LINE);
	if (!text) {
		writer->failure = -ENOMEM;
		return;
	}
	writer_text(writer, text);
	writer_text(writer, "\n");
}
