/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/gaps.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/units.h"

static const char *const advice[FLOW_GAP_CAUSES] = {
	[FLOW_GAP_OVERFLOW] =
		"the CPU made packets faster than it could store them; record without cyc, or with --filter",
	[FLOW_GAP_RING_FULL] = "the ring filled before it was read; record with a larger --size, or with --filter",
	[FLOW_GAP_TRACING_OFF] = "tracing was off for a flush, a snapshot or a pause",
	[FLOW_GAP_PARTIAL] = "the CPU could not trace for a while, as when it runs a virtual machine",
	[FLOW_GAP_SLOW_READER] = "the stream's reader fell behind; save the stream to a file and decode that",
	[FLOW_GAP_DAMAGE] = "part of the file is damaged; copy it again from where it was recorded",
	[FLOW_GAP_TRUNCATED] = "the file ends early; its recorder was killed, or a copy was cut short",
	[FLOW_GAP_MISSING_CODE] = "no code is known there; supply it with --elf FILE[:BASE] or --raw FILE:BASE",
	[FLOW_GAP_UNKNOWN_INSTRUCTION] = "the decoder does not know the instruction there",
	[FLOW_GAP_BAD_TRACE] = "the packets are invalid or do not fit the code; check that it is the code that ran",
};

PRINTF_LIKE(2, 3) static void append(struct gap_text *to, const char *format, ...)
{
	size_t used = strlen(to->text);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(to->text + used, sizeof(to->text) - used, format, arguments);
	va_end(arguments);
}

static void append_loss(struct gap_text *to, uint64_t bytes, uint64_t ns)
{
	if (bytes)
		append(to, ", %s of trace", format_size(bytes).text);
	if (ns)
		append(to, ", %s long", format_duration(ns).text);
}

struct gap_record gap_record_of(const struct flow_run *run, const struct flow_event *event)
{
	return (struct gap_record){
		.gap = *event->gap,
		.tid = run->thread ? run->thread->tid : -1,
		.cpu = run->stream ? run->stream->cpu : -1,
		.time = event->time,
		.ip = event->ip,
	};
}

struct gap_text gap_describe(const struct gap_record *record)
{
	struct gap_text words = { "" };
	append(&words, "%s", flow_gap_cause_name(record->gap.cause));
	if (record->ip)
		append(&words, " at 0x%" PRIx64, record->ip);
	if (record->gap.image)
		append(&words, " in %s", image_path(record->gap.image));
	if (record->gap.reason)
		append(&words, " (%s)", record->gap.reason);
	append_loss(&words, record->gap.bytes, record->gap.ns);
	return words;
}

void gap_to_json(const struct gap_record *record, struct json_object *object)
{
	const struct flow_gap *gap = &record->gap;
	json_set_text(object, "cause", flow_gap_cause_name(gap->cause));
	json_set_text(object, "reason", gap->reason);
	json_set_id(object, "tid", record->tid);
	json_set_id(object, "cpu", record->cpu);
	json_set_count(object, "time", record->time);
	json_set_address(object, "address", record->ip);
	json_set_text(object, "file", gap->image ? image_path(gap->image) : NULL);
	json_set_count(object, "offset", gap->offset);
	json_set_count(object, "bytes", gap->bytes);
	json_set_count(object, "duration_ns", gap->ns);
}

static struct gap_group *group_of(struct gap_log *log, const struct gap_record *record)
{
	VEC_FOREACH(group, &log->groups)
		if (group->first.gap.cause == record->gap.cause && group->first.gap.image == record->gap.image)
			return group;
	return VEC_PUSH(&log->groups, (struct gap_group){ .first = *record }) ? VEC_LAST(&log->groups) : NULL;
}

int gap_log_add(struct gap_log *log, const struct gap_record *record)
{
	struct gap_group *group = group_of(log, record);
	if (!group || (log->listed.count < GAP_LOG_MAX_LISTED && !VEC_PUSH(&log->listed, *record)))
		return -ENOMEM;
	log->count++;
	group->count++;
	group->bytes += record->gap.bytes;
	group->ns += record->gap.ns;
	return 0;
}

void gap_log_free(struct gap_log *log)
{
	VEC_FREE(&log->listed);
	VEC_FREE(&log->groups);
}

struct gap_text gap_group_describe(const struct gap_group *group)
{
	const struct flow_gap *gap = &group->first.gap;
	bool names_file = gap->cause == FLOW_GAP_MISSING_CODE && gap->image;

	struct gap_text words = { "" };
	append(&words, "%s gap%s (%s", format_count(group->count).text, group->count == 1 ? "" : "s",
	       flow_gap_cause_name(gap->cause));
	if (group->first.ip && !names_file)
		append(&words, ", %sat 0x%" PRIx64, group->count == 1 ? "" : "the first ", group->first.ip);
	if (gap->reason && !names_file)
		append(&words, ", %s", gap->reason);
	append_loss(&words, group->bytes, group->ns);
	append(&words, "): %s", names_file ? image_missing_reason(gap->image) : advice[gap->cause]);
	return words;
}

void gap_log_to_json(const struct gap_log *log, struct json_object *document)
{
	json_set_count(document, "gap_count", log->count);
	struct json_object *list = json_set_array(document, "gaps");
	VEC_FOREACH(record, &log->listed)
		gap_to_json(record, json_append_object(list));
}
