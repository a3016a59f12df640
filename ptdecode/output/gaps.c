/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/gaps.h"

#include <inttypes.h>

#include "base/units.h"
#include "ptdecode/output/append.h"
#include "ptdecode/samples/samples.h"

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

static void append_loss(struct gap_text *to, uint64_t bytes, uint64_t ns)
{
	if (bytes)
		TEXT_APPEND(to->text, ", %s of trace", format_size(bytes).text);
	if (ns)
		TEXT_APPEND(to->text, ", %s long", format_duration(ns).text);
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
	TEXT_APPEND(words.text, "%s", flow_gap_cause_name(record->gap.cause));
	if (record->ip)
		TEXT_APPEND(words.text, " at 0x%" PRIx64, record->ip);
	if (record->gap.image)
		TEXT_APPEND(words.text, " in %s", image_path(record->gap.image));
	if (record->gap.reason)
		TEXT_APPEND(words.text, " (%s)", record->gap.reason);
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

/* "kernel code" or "guest code" when that is what is missing, and otherwise "". */
static const char *whose_code(const struct flow_gap *gap)
{
	return gap->cause == FLOW_GAP_MISSING_CODE && gap->reason ? gap->reason : "";
}

static bool is_same_kind(const struct flow_gap *a, const struct flow_gap *b)
{
	return a->cause == b->cause && a->image == b->image && strcmp(whose_code(a), whose_code(b)) == 0;
}

static struct gap_group *group_of(struct gap_log *log, const struct gap_record *record)
{
	VEC_FOREACH(group, &log->groups)
		if (is_same_kind(&group->first.gap, &record->gap))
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

static const char *advice_for(const struct flow_gap *gap)
{
	if (gap->cause == FLOW_GAP_MISSING_CODE && gap->image)
		return image_missing_reason(gap->image);
	if (gap->cause == FLOW_GAP_RING_FULL && gap->reason && strcmp(gap->reason, SAMPLES_GAP_REASON) == 0)
		return "the ring filled before it was read; record with a larger --size, or sample less often";
	if (strcmp(whose_code(gap), "guest code") == 0)
		return "a virtual machine ran; supply its code with --guest-elf FILE[:BASE] or --guest-raw FILE:BASE";
	if (strcmp(whose_code(gap), "kernel code") == 0)
		return "the kernel ran; supply its code with --elf vmlinux, or record user code only";
	return advice[gap->cause];
}

struct gap_text gap_group_describe(const struct gap_group *group)
{
	const struct flow_gap *gap = &group->first.gap;
	bool names_file = gap->cause == FLOW_GAP_MISSING_CODE && gap->image;

	struct gap_text words = { "" };
	TEXT_APPEND(words.text, "%s gap%s (%s", format_count(group->count).text, group->count == 1 ? "" : "s",
		    flow_gap_cause_name(gap->cause));
	if (group->first.ip && !names_file)
		TEXT_APPEND(words.text, ", %sat 0x%" PRIx64, group->count == 1 ? "" : "the first ", group->first.ip);
	if (gap->reason)
		TEXT_APPEND(words.text, ", %s", gap->reason);
	append_loss(&words, group->bytes, group->ns);
	TEXT_APPEND(words.text, "): %s", advice_for(gap));
	return words;
}

void gap_log_to_json(const struct gap_log *log, struct json_object *document)
{
	json_set_count(document, "gap_count", log->count);
	struct json_object *list = json_set_array(document, "gaps");
	VEC_FOREACH(record, &log->listed)
		gap_to_json(record, json_append_object(list));
}
