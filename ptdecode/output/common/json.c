/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/json.h"

#include <inttypes.h>

enum {
	ONE_LINE = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE
};

struct json_object *json_new_document(void)
{
	struct json_object *document = json_object_new_object();
	put_number(document, "version", JSON_VERSION);
	return document;
}

void json_set_address(struct json_object *object, const char *key, uint64_t address)
{
	char text[sizeof("0xffffffffffffffff")];
	snprintf(text, sizeof(text), "0x%" PRIx64, address);
	put_text_or_null(object, key, address ? text : NULL);
}

void json_set_id(struct json_object *object, const char *key, int32_t id)
{
	if (id < 0)
		put_null(object, key);
	else
		put_number(object, key, (uint64_t)id);
}

void json_set_source(struct json_object *object, const struct source_frame *source)
{
	put_text_or_null(object, "file", source->path);
	if (source->path)
		put_number(object, "line", source->line);
	else
		put_null(object, "line");
}

const char *json_members(struct json_object *object, size_t *ret_size)
{
	const char *text = json_text(object, ONE_LINE, ret_size);
	if (!text)
		return NULL;
	*ret_size -= strlen("{}");
	return text + 1;
}

void json_write(struct writer *writer, struct json_object *value)
{
	const char *text = json_text(value, ONE_LINE, NULL);
	if (!text) {
		writer->failure = -ENOMEM;
		return;
	}
	writer_text(writer, text);
	writer_text(writer, "\n");
}
