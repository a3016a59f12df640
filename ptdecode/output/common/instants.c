/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/instants.h"

#include <inttypes.h>

#include "ptdecode/output/common/append.h"

enum {
	MAX_DESCRIBED_FIELDS = 7
};

const char *instant_name(const struct flow_event *event)
{
	if (event->type == FLOW_EVENT_CPU_RECORD)
		return event->cpu_record->name;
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

struct instant_text instant_describe(const struct flow_event *event)
{
	struct instant_text words = { "" };
	TEXT_APPEND(words.text, "%s", instant_name(event));
	if (event->type == FLOW_EVENT_GUEST)
		TEXT_APPEND(words.text, " code runs from here");
	if (event->type == FLOW_EVENT_PTWRITE)
		TEXT_APPEND(words.text, " %s", format_value(event->value, true).text);

	size_t count = event->type == FLOW_EVENT_CPU_RECORD ? event->cpu_record->field_count : 0;
	for (size_t i = 0; i < MIN(count, (size_t)MAX_DESCRIBED_FIELDS); i++) {
		const struct flow_field *field = &event->cpu_record->fields[i];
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
	static const char *const cpu_record_types[] = {
		[FLOW_CPU_RECORD_PEBS] = "pebs",
		[FLOW_CPU_RECORD_POWER] = "power",
		[FLOW_CPU_RECORD_EVENT_TRACE] = "event-trace",
	};
	if (event->type == FLOW_EVENT_CPU_RECORD)
		return cpu_record_types[event->cpu_record->kind];
	return event->type == FLOW_EVENT_GUEST ? "guest" : "ptwrite";
}

void instant_to_json(const struct flow_event *event, struct json_object *object)
{
	put_text_or_null(object, "type", type_of(event));
	put_text_or_null(object, "event", instant_name(event));
	json_set_address(object, "address", event->ip);
	if (event->type == FLOW_EVENT_PTWRITE) {
		put_text_or_null(object, "value", format_value(event->value, true).text);
		return;
	}

	struct json_object *fields = put_object(object, "fields");
	for (size_t i = 0; event->type == FLOW_EVENT_CPU_RECORD && i < event->cpu_record->field_count; i++) {
		const struct flow_field *field = &event->cpu_record->fields[i];
		if (field->is_hex)
			put_text_or_null(fields, field->name, format_value(field->value, true).text);
		else
			put_number(fields, field->name, field->value);
	}
}
