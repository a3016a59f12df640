/* SPDX-License-Identifier: MIT */
/* --format perfetto: track events in Perfetto's own protobuf format, with a track for each thread. */
#include "base/table.h"
#include "base/text.h"
#include "ptdecode/output/format.h"
#include "ptdecode/output/listing.h"
#include "ptdecode/output/remarks.h"
#include "ptdecode/output/sampled.h"
#include "ptdecode/output/timeline.h"

/* Field numbers and values from Perfetto's perfetto_trace.proto. */
enum {
	TRACE_PACKET = 1,

	PACKET_TIMESTAMP = 8,
	PACKET_SEQUENCE_ID = 10,
	PACKET_TRACK_EVENT = 11,
	PACKET_INTERNED_DATA = 12,
	PACKET_SEQUENCE_FLAGS = 13,
	PACKET_TRACK_DESCRIPTOR = 60,
	SEQUENCE_STATE_CLEARED = 1,
	SEQUENCE_NEEDS_STATE = 2,

	TRACK_UUID = 1,
	TRACK_PROCESS = 3,
	TRACK_THREAD = 4,
	PROCESS_PID = 1,
	PROCESS_NAME = 6,
	THREAD_PID = 1,
	THREAD_TID = 2,
	THREAD_NAME = 5,

	EVENT_ANNOTATIONS = 4,
	EVENT_TYPE = 9,
	EVENT_NAME_IID = 10,
	EVENT_TRACK_UUID = 11,
	EVENT_NAME = 23,
	TYPE_SLICE_BEGIN = 1,
	TYPE_SLICE_END = 2,
	TYPE_INSTANT = 3,

	ANNOTATION_UINT = 3,
	ANNOTATION_POINTER = 7,
	ANNOTATION_NAME = 10,

	INTERNED_EVENT_NAMES = 2,
	NAME_IID = 1,
	NAME_TEXT = 2,
};

enum {
	WIRE_VARINT = 0,
	WIRE_BYTES = 2,
	ONLY_SEQUENCE = 1,
	MAX_TEXT = LISTING_MAX_NAME + sizeof(GUESSED_MARK),
	MESSAGE_OVERHEAD = 64,
	MAX_FIELDS = 160, /* more than a PEBS record with every group has */
	MAX_FIELD_BYTES = 40,
	UNKNOWN_THREAD_ID = INT32_MAX, /* Perfetto takes 0 for the idle task */
};

static const struct timeline_costs costs = {
	.default_budget = 95 * MIB, /* just under 100 MB */
	.call_bytes = 52,
	.name_bytes = 24,
	.thread_bytes = 256,
	.remark_bytes = MESSAGE_OVERHEAD + 2 * MAX_FIELD_BYTES,
	.field_bytes = MAX_FIELD_BYTES,
};

/* Holds at most one text, or one remark. */
struct message {
	size_t size;
	uint8_t bytes[MAX_TEXT + MAX_FIELDS * MAX_FIELD_BYTES + 2 * MESSAGE_OVERHEAD];
};

struct perfetto {
	const struct job *job;
	struct writer *out;
	struct timeline_plan plan;
	struct timeline_labels labels;
	VEC(bool) described; /* by thread index */
	bool has_time;
	const char *notices[5]; /* to show as instants at the start */
};

static struct message *empty(struct message *message)
{
	message->size = 0;
	return message;
}

static void put_varint(struct message *message, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		message->bytes[message->size++] = (uint8_t)(value | 0x80);
	message->bytes[message->size++] = (uint8_t)value;
}

static void put_number(struct message *message, unsigned field, uint64_t value)
{
	put_varint(message, field << 3 | WIRE_VARINT);
	put_varint(message, value);
}

static void put_bytes(struct message *message, unsigned field, const void *bytes, size_t size)
{
	put_varint(message, field << 3 | WIRE_BYTES);
	put_varint(message, size);
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

static void put_text(struct message *message, unsigned field, const char *text)
{
	put_bytes(message, field, text, text_fitting(text, MAX_TEXT));
}

static void put_message(struct message *message, unsigned field, const struct message *part)
{
	put_bytes(message, field, part->bytes, part->size);
}

static void write_packet(struct perfetto *perfetto, struct message *packet)
{
	struct message trace;
	put_number(packet, PACKET_SEQUENCE_ID, ONLY_SEQUENCE);
	put_message(empty(&trace), TRACE_PACKET, packet);
	writer_bytes(perfetto->out, trace.bytes, trace.size);
}

/* Odd for threads, even for their processes. */
static uint64_t track_of(const struct trace_thread *thread)
{
	return 2 * (uint64_t)thread->index + 1;
}

static void write_track(struct perfetto *perfetto, uint64_t uuid, unsigned field, const struct message *descriptor)
{
	struct message track, packet;
	put_number(empty(&track), TRACK_UUID, uuid);
	put_message(&track, field, descriptor);
	put_message(empty(&packet), PACKET_TRACK_DESCRIPTOR, &track);
	write_packet(perfetto, &packet);
}

/* `event` holds what is particular to its type, and `packet` anything that goes with it. */
static void write_event(struct perfetto *perfetto, const struct call_stack *stack, uint64_t time, unsigned type,
			struct message *event, struct message *packet)
{
	put_number(event, EVENT_TYPE, type);
	put_number(event, EVENT_TRACK_UUID, track_of(stack->thread));
	put_number(packet, PACKET_TIMESTAMP, time);
	put_message(packet, PACKET_TRACK_EVENT, event);
	write_packet(perfetto, packet);
}

static void write_instant(struct perfetto *perfetto, const struct call_stack *stack, uint64_t time, const char *text)
{
	struct message event, packet;
	put_text(empty(&event), EVENT_NAME, text);
	write_event(perfetto, stack, time, TYPE_INSTANT, &event, empty(&packet));
}

static int describe_thread(struct perfetto *perfetto, const struct call_stack *stack, uint64_t time)
{
	const struct trace_thread *thread = stack->thread;
	bool *described = TABLE_AT(&perfetto->described, thread->index);
	if (!described || TAKE_AND_SET(*described, true))
		return described ? 0 : -ENOMEM;

	uint32_t tid = thread->tid < 0 ? UNKNOWN_THREAD_ID - thread->index : (uint32_t)thread->tid;
	uint32_t pid = thread->pid < 0 ? tid : (uint32_t)thread->pid;
	struct message descriptor;
	if (pid == tid) {
		put_number(empty(&descriptor), PROCESS_PID, pid);
		put_text(&descriptor, PROCESS_NAME, thread->comm);
		write_track(perfetto, track_of(thread) + 1, TRACK_PROCESS, &descriptor);
	}
	put_number(empty(&descriptor), THREAD_PID, pid);
	put_number(&descriptor, THREAD_TID, tid);
	put_text(&descriptor, THREAD_NAME, thread->comm);
	write_track(perfetto, track_of(thread), TRACK_THREAD, &descriptor);

	for (size_t i = 0; i < ARRAY_LENGTH(perfetto->notices); i++)
		if (perfetto->notices[i])
			write_instant(perfetto, stack, time, TAKE(perfetto->notices[i]));
	return 0;
}

static uint64_t time_now(const struct perfetto *perfetto, const struct call_stack *stack)
{
	return perfetto->has_time ? stack->time : stack->instructions;
}

static int begin_slice(void *context, struct call_stack *stack, struct frame *frame)
{
	struct perfetto *perfetto = context;
	uint64_t time = perfetto->has_time ? frame->start_time : frame->start_instructions;
	AUTO(freep) char *new_label = NULL;
	uint32_t label = timeline_label(&perfetto->labels, frame, &new_label);
	if (!label || describe_thread(perfetto, stack, time) < 0)
		return -ENOMEM;

	struct message event, packet;
	put_number(empty(&packet), PACKET_SEQUENCE_FLAGS, SEQUENCE_NEEDS_STATE);
	if (new_label) {
		struct message name, interned;
		put_number(empty(&name), NAME_IID, label);
		put_text(&name, NAME_TEXT, new_label);
		put_message(empty(&interned), INTERNED_EVENT_NAMES, &name);
		put_message(&packet, PACKET_INTERNED_DATA, &interned);
	}
	put_number(empty(&event), EVENT_NAME_IID, label);
	write_event(perfetto, stack, time, TYPE_SLICE_BEGIN, &event, &packet);
	return 0;
}

static int end_slice(void *context, struct call_stack *stack, UNUSED struct frame *frame, UNUSED enum frame_end end)
{
	struct message event, packet;
	write_event(context, stack, time_now(context, stack), TYPE_SLICE_END, empty(&event), empty(&packet));
	return 0;
}

static void put_field(struct message *event, const struct flow_field *field)
{
	struct message annotation;
	put_text(empty(&annotation), ANNOTATION_NAME, field->name);
	put_number(&annotation, field->is_hex ? ANNOTATION_POINTER : ANNOTATION_UINT, field->value);
	put_message(event, EVENT_ANNOTATIONS, &annotation);
}

static int mark_remark(struct perfetto *perfetto, const struct call_stack *stack, const struct flow_event *remark)
{
	struct message event, packet;
	put_text(empty(&event), EVENT_NAME, remark_name(remark));
	if (remark->ip)
		put_field(&event, &(struct flow_field){ "at", remark->ip, true });
	if (remark->type == FLOW_EVENT_PTWRITE)
		put_field(&event, &(struct flow_field){ "value", remark->value, false });
	for (size_t i = 0; remark->type == FLOW_EVENT_ASIDE && i < MIN(remark->aside->field_count, (size_t)MAX_FIELDS);
	     i++)
		put_field(&event, &remark->aside->fields[i]);

	int r = describe_thread(perfetto, stack, time_now(perfetto, stack));
	write_event(perfetto, stack, time_now(perfetto, stack), TYPE_INSTANT, &event, empty(&packet));
	return r;
}

static int mark_gap(struct perfetto *perfetto, const struct call_stack *stack, const struct flow_event *event)
{
	char text[sizeof(struct gap_text) + sizeof("gap: ")];
	struct gap_record record = { .gap = *event->gap, .ip = event->ip };
	uint64_t cost =
		MESSAGE_OVERHEAD + (uint64_t)snprintf(text, sizeof(text), "gap: %s", gap_describe(&record).text);
	if (cost > perfetto->plan.gap_bytes)
		return 0; /* the summary on stderr still counts it */

	perfetto->plan.gap_bytes -= cost;
	int r = describe_thread(perfetto, stack, time_now(perfetto, stack));
	write_instant(perfetto, stack, time_now(perfetto, stack), text);
	return r;
}

static int mark_event(void *context, struct call_stack *stack, const struct flow_event *event)
{
	struct perfetto *perfetto = context;
	if (event->type == FLOW_EVENT_GAP)
		return mark_gap(perfetto, stack, event);
	return timeline_takes_remark(&perfetto->plan, perfetto->job, stack, event) ? mark_remark(perfetto, stack, event)
										   : 0;
}

int write_perfetto(struct job *job)
{
	struct perfetto perfetto = { .job = job, .out = &job->out };
	int r = job_next_trace(job);
	if (r >= 0)
		r = timeline_make_plan(&perfetto.plan, job, &costs);
	if (r < 0)
		return r;

	perfetto.has_time = trace_pt_setup(job->trace)->has_time;
	const char *clock_notice = perfetto.has_time ? COARSE_TIME_WARNING
						     : "the trace has no times, so each instruction is drawn as 1 ns";
	if (!job_has_fine_time(job))
		tell_user("%s", perfetto.notices[0] = clock_notice);
	perfetto.notices[1] = perfetto.plan.dropped_calls ? perfetto.plan.notice : NULL;
	perfetto.notices[2] = trace_facts(job->trace)->slowed ? "times are those of a run slowed by recording" : NULL;
	perfetto.notices[3] = *perfetto.plan.remark_notice ? perfetto.plan.remark_notice : NULL;
	struct sampled_notice sampled = job_is_sampled(job) ? sampled_notice(job) : (struct sampled_notice){ "" };
	perfetto.notices[4] = *sampled.text ? sampled.text : NULL;

	struct message packet;
	put_number(empty(&packet), PACKET_SEQUENCE_FLAGS, SEQUENCE_STATE_CLEARED);
	write_packet(&perfetto, &packet);
	r = timeline_follow(&perfetto.plan, job,
			    (struct call_observer){ &perfetto, begin_slice, end_slice, mark_event });
	VEC_FREE(&perfetto.labels.numbers);
	VEC_FREE(&perfetto.described);
	return r;
}
