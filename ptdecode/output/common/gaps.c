/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/gaps.h"

#include <inttypes.h>

#include "base/units.h"
#include "ptdecode/output/common/append.h"
#include "ptdecode/samples/samples.h"

static const char *const advice[FLOW_GAP_CAUSES] = {
	[FLOW_GAP_OVERFLOW] =
		"the CPU made packets faster than it could store them; record without cyc, or with --filter",
	[FLOW_GAP_RING_FULL] = "the ring filled before it was read; record with a larger --size, or with --filter",
	[FLOW_GAP_TRACING_OFF] = "tracing was off for a flush, a snapshot or a pause",
	[FLOW_GAP_PARTIAL] = "the CPU could not trace for a while, as when it runs a virtual machine",
	[FLOW_GAP_SLOW_READER] = "the stream's reader fell behind; save the stream to a file and decode that",
	[FLOW_GAP_NO_RING] = "a thread ran unrecorded, since there was no memory for its ring; raise --memory",
	[FLOW_GAP_OTHER_CPU] = "a thread ran on a CPU whose ring no longer held that time; record with a larger --size",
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
	put_text_or_null(object, "cause", flow_gap_cause_name(gap->cause));
	put_text_or_null(object, "reason", gap->reason);
	json_set_id(object, "tid", record->tid);
	json_set_id(object, "cpu", record->cpu);
	put_number(object, "time", record->time);
	json_set_address(object, "address", record->ip);
	put_text_or_null(object, "file", gap->image ? image_path(gap->image) : NULL);
	put_number(object, "offset", gap->offset);
	put_number(object, "bytes", gap->bytes);
	put_number(object, "duration_ns", gap->ns);
}

static const char *advice_for(const struct flow_gap *gap)
{
	if (gap->cause == FLOW_GAP_MISSING_CODE && gap->image)
		return image_missing_reason(gap->image);
	if (gap->cause == FLOW_GAP_RING_FULL && gap->reason && strcmp(gap->reason, SAMPLES_GAP_REASON) == 0)
		return "the ring filled before it was read; record with a larger --size, or sample less often";
	if (strcmp(gap_whose_code(gap), "guest code") == 0)
		return "a virtual machine ran; supply its code with --guest-elf FILE[:BASE] or --guest-raw FILE:BASE";
	if (strcmp(gap_whose_code(gap), "kernel code") == 0)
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
	put_number(document, "gap_count", log->count);
	struct json_object *list = put_list(document, "gaps");
	VEC_FOREACH(record, &log->listed)
		gap_to_json(record, list_append_object(list));
}
