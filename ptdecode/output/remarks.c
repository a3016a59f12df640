/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/remarks.h"

#include <inttypes.h>

#include "ptdecode/output/append.h"

enum {
	MAX_DESCRIBED_FIELDS = 7
};

const char *remark_name(const struct flow_event *event)
{
	if (event->type == FLOW_EVENT_ASIDE)
		return event->aside->name;
	if (event->type == FLOW_EVENT_GUEST)
		return event->value ? "guest" : "host";
	return "ptwrite";
}

static struct short_text format_value(uint64_t value, bool is_hex)
{
	struct short_text digits;
	snprintf(digits.text, sizeof(digits.text), is_hex ? "0x%" PRIx64 : "%" PRIu64, value);
	return digits;
}

struct remark_text remark_describe(const struct flow_event *event)
{
	struct remark_text words = { "" };
	TEXT_APPEND(words.text, "%s", remark_name(event));
	if (event->type == FLOW_EVENT_GUEST)
		TEXT_APPEND(words.text, " code runs from here");
	if (event->type == FLOW_EVENT_PTWRITE)
		TEXT_APPEND(words.text, " %s", format_value(event->value, true).text);

	size_t count = event->type == FLOW_EVENT_ASIDE ? event->aside->field_count : 0;
	for (size_t i = 0; i < MIN(count, (size_t)MAX_DESCRIBED_FIELDS); i++) {
		const struct flow_field *field = &event->aside->fields[i];
		TEXT_APPEND(words.text, " %s=%s", field->name, format_value(field->value, field->is_hex).text);
	}
	if (count > MAX_DESCRIBED_FIELDS)
		TEXT_APPEND(words.text, " and %zu more", count - MAX_DESCRIBED_FIELDS);
	if (event->ip)
		TEXT_APPEND(words.text, " at %s", format_value(event->ip, true).text);
	return words;
}

static const char *type_of(const struct flow_event *event)
{
	static const char *const aside_types[] = {
		[FLOW_ASIDE_PEBS] = "pebs",
		[FLOW_ASIDE_POWER] = "power",
		[FLOW_ASIDE_EVENT_TRACE] = "event-trace",
	};
	if (event->type == FLOW_EVENT_ASIDE)
		return aside_types[event->aside->kind];
	return event->type == FLOW_EVENT_GUEST ? "guest" : "ptwrite";
}

void remark_to_json(const struct flow_event *event, struct json_object *object)
{
	json_set_text(object, "type", type_of(event));
	json_set_text(object, "event", remark_name(event));
	json_set_address(object, "address", event->ip);
	if (event->type == FLOW_EVENT_PTWRITE) {
		json_set_text(object, "value", format_value(event->value, true).text);
		return;
	}

	struct json_object *fields = json_set_object(object, "fields");
	for (size_t i = 0; event->type == FLOW_EVENT_ASIDE && i < event->aside->field_count; i++) {
		const struct flow_field *field = &event->aside->fields[i];
		if (field->is_hex)
			json_set_text(fields, field->name, format_value(field->value, true).text);
		else
			json_set_count(fields, field->name, field->value);
	}
}
