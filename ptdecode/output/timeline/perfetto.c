/* SPDX-License-Identifier: MIT */
/* --format perfetto: track events in Perfetto's own protobuf format, with a track for each thread. */
#include "base/table.h"
#include "base/text.h"
#include "ptdecode/output/common/instants.h"
#include "ptdecode/output/common/sampled.h"
#include "ptdecode/output/timeline/dropped.h"
#include "ptdecode/output/timeline/formats.h"
#include "ptdecode/output/timeline/labels.h"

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
	MAX_TEXT = TIMELINE_MAX_NAME + sizeof(GUESSED_MARK),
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
	.instant_bytes = MESSAGE_OVERHEAD + 2 * MAX_FIELD_BYTES,
	.field_bytes = MAX_FIELD_BYTES,
};

/* One encoded message. It has room for one text, or for the fields of one instant. */
struct protobuf {
	size_t size;
	uint8_t bytes[MAX_TEXT + MAX_FIELDS * MAX_FIELD_BYTES + 2 * MESSAGE_OVERHEAD];
};

struct perfetto {
	const struct decoder *decoder;
	struct writer *out;
	struct timeline_plan plan;
	struct timeline_labels labels;
	VEC(bool) described; /* by thread index */
	bool has_time;
	const char *notices[5]; /* to show as instants at the start */
};

static void perfetto_free(struct perfetto *perfetto)
{
	timeline_plan_free(&perfetto->plan);
	VEC_FREE(&perfetto->labels.numbers);
	VEC_FREE(&perfetto->described);
}

static struct protobuf *empty(struct protobuf *message)
{
	message->size = 0;
	return message;
}

static inline uint8_t *append_varint(uint8_t *to, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		*to++ = (uint8_t)(value | 0x80);
	*to++ = (uint8_t)value;
	return to;
}

static inline uint8_t *append_number(uint8_t *to, unsigned field, uint64_t value)
{
	return append_varint(append_varint(to, field << 3 | WIRE_VARINT), value);
}

static void encode_varint(struct protobuf *message, uint64_t value)
{
	message->size = (size_t)(append_varint(message->bytes + message->size, value) - message->bytes);
}

static void encode_number(struct protobuf *message, unsigned field, uint64_t value)
{
	encode_varint(message, field << 3 | WIRE_VARINT);
	encode_varint(message, value);
}

static void encode_bytes(struct protobuf *message, unsigned field, const void *bytes, size_t size)
{
	encode_varint(message, field << 3 | WIRE_BYTES);
	encode_varint(message, size);
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

static void encode_text(struct protobuf *message, unsigned field, const char *text)
{
	encode_bytes(message, field, text, text_fitting(text, MAX_TEXT));
}

static void encode_message(struct protobuf *message, unsigned field, const struct protobuf *part)
{
	encode_bytes(message, field, part->bytes, part->size);
}

static void write_packet(struct perfetto *perfetto, struct protobuf *packet)
{
	struct protobuf trace;
	encode_number(packet, PACKET_SEQUENCE_ID, ONLY_SEQUENCE);
	encode_message(empty(&trace), TRACE_PACKET, packet);
	writer_bytes(perfetto->out, trace.bytes, trace.size);
}

/* Odd for threads, even for their processes. */
static uint64_t track_of(const struct trace_thread *thread)
{
	return 2 * (uint64_t)thread->index + 1;
}

static void write_track(struct perfetto *perfetto, uint64_t uuid, unsigned field, const struct protobuf *descriptor)
{
	struct protobuf track, packet;
	encode_number(empty(&track), TRACK_UUID, uuid);
	encode_message(&track, field, descriptor);
	encode_message(empty(&packet), PACKET_TRACK_DESCRIPTOR, &track);
	write_packet(perfetto, &packet);
}

/* `event` holds what is particular to its type, and `packet` anything that goes with it. */
static void write_event(struct perfetto *perfetto, const struct call_stack *stack, uint64_t time, unsigned type,
			struct protobuf *event, struct protobuf *packet)
{
	encode_number(event, EVENT_TYPE, type);
	encode_number(event, EVENT_TRACK_UUID, track_of(stack->thread));
	encode_number(packet, PACKET_TIMESTAMP, time);
	encode_message(packet, PACKET_TRACK_EVENT, event);
	write_packet(perfetto, packet);
}

/*
 * write_event() for the begin of a slice whose label is interned, or for an end if `label` is 0. Those are nearly all
 * of a timeline. Each size fits in one byte, so they are written in place.
 */
static void write_slice_event(struct perfetto *perfetto, const struct call_stack *stack, uint64_t time, uint32_t label)
{
	uint8_t *start = (uint8_t *)writer_reserve(perfetto->out, MESSAGE_OVERHEAD);
	uint8_t *packet = append_varint(start, TRACE_PACKET << 3 | WIRE_BYTES) + 1;
	uint8_t *next = label ? append_number(packet, PACKET_SEQUENCE_FLAGS, SEQUENCE_NEEDS_STATE) : packet;
	next = append_number(next, PACKET_TIMESTAMP, time);

	uint8_t *event = append_varint(next, PACKET_TRACK_EVENT << 3 | WIRE_BYTES) + 1;
	next = label ? append_number(event, EVENT_NAME_IID, label) : event;
	next = append_number(next, EVENT_TYPE, label ? TYPE_SLICE_BEGIN : TYPE_SLICE_END);
	next = append_number(next, EVENT_TRACK_UUID, track_of(stack->thread));
	event[-1] = (uint8_t)(next - event);

	next = append_number(next, PACKET_SEQUENCE_ID, ONLY_SEQUENCE);
	packet[-1] = (uint8_t)(next - packet);
	perfetto->out->next = (char *)next;
}

static void write_instant(struct perfetto *perfetto, const struct call_stack *stack, uint64_t time, const char *text)
{
	struct protobuf event, packet;
	encode_text(empty(&event), EVENT_NAME, text);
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
	struct protobuf descriptor;
	if (pid == tid) {
		encode_number(empty(&descriptor), PROCESS_PID, pid);
		encode_text(&descriptor, PROCESS_NAME, thread->comm);
		write_track(perfetto, track_of(thread) + 1, TRACK_PROCESS, &descriptor);
	}
	encode_number(empty(&descriptor), THREAD_PID, pid);
	encode_number(&descriptor, THREAD_TID, tid);
	encode_text(&descriptor, THREAD_NAME, thread->comm);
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

	if (!new_label) {
		write_slice_event(perfetto, stack, time, label);
		return 0;
	}

	struct protobuf event, packet, name, interned;
	encode_number(empty(&packet), PACKET_SEQUENCE_FLAGS, SEQUENCE_NEEDS_STATE);
	encode_number(empty(&name), NAME_IID, label);
	encode_text(&name, NAME_TEXT, new_label);
	encode_message(empty(&interned), INTERNED_EVENT_NAMES, &name);
	encode_message(&packet, PACKET_INTERNED_DATA, &interned);
	encode_number(empty(&event), EVENT_NAME_IID, label);
	write_event(perfetto, stack, time, TYPE_SLICE_BEGIN, &event, &packet);
	return 0;
}

static int end_slice(void *context, struct call_stack *stack, UNUSED struct frame *frame, UNUSED enum frame_end end)
{
	write_slice_event(context, stack, time_now(context, stack), 0);
	return 0;
}

static void encode_field(struct protobuf *event, const struct flow_field *field)
{
	struct protobuf annotation;
	encode_text(empty(&annotation), ANNOTATION_NAME, field->name);
	encode_number(&annotation, field->is_hex ? ANNOTATION_POINTER : ANNOTATION_UINT, field->value);
	encode_message(event, EVENT_ANNOTATIONS, &annotation);
}

static int write_instant_event(struct perfetto *perfetto, const struct call_stack *stack,
			       const struct flow_event *instant)
{
	struct protobuf event, packet;
	encode_text(empty(&event), EVENT_NAME, instant_name(instant));
	if (instant->ip)
		encode_field(&event, &(struct flow_field){ "at", instant->ip, true });
	if (instant->type == FLOW_EVENT_PTWRITE)
		encode_field(&event, &(struct flow_field){ "value", instant->value, false });
	for (size_t i = 0;
	     instant->type == FLOW_EVENT_CPU_RECORD && i < MIN(instant->cpu_record->field_count, (size_t)MAX_FIELDS);
	     i++)
		encode_field(&event, &instant->cpu_record->fields[i]);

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
	return timeline_takes_instant(&perfetto->plan, perfetto->decoder, stack, event)
		       ? write_instant_event(perfetto, stack, event)
		       : 0;
}

int write_perfetto(struct printer *printer)
{
	struct decoder *decoder = printer->decoder;
	AUTO(perfetto_free) struct perfetto perfetto = { .decoder = decoder, .out = &printer->out };
	int r = decoder_next_trace(decoder);
	if (r >= 0)
		r = timeline_make_plan(&perfetto.plan, decoder, &costs, printer->request->max_bytes,
				       (struct count_observer){ 0 });
	if (r < 0)
		return r;

	struct dropped_notices dropped = tell_dropped(&perfetto.plan);
	perfetto.has_time = trace_pt_setup(decoder->trace)->has_time;
	const char *clock_notice = perfetto.has_time ? COARSE_TIME_WARNING
						     : "the trace has no times, so each instruction is drawn as 1 ns";
	if (!decoder_has_fine_time(decoder))
		tell_user("%s", perfetto.notices[0] = clock_notice);
	perfetto.notices[1] = *dropped.calls ? dropped.calls : NULL;
	perfetto.notices[2] =
		trace_facts(decoder->trace)->slowed ? "times are those of a run slowed by recording" : NULL;
	perfetto.notices[3] = *dropped.instants ? dropped.instants : NULL;
	struct sampled_notice sampled =
		decoder_is_sampled(decoder) ? sampled_notice(decoder) : (struct sampled_notice){ "" };
	perfetto.notices[4] = *sampled.text ? sampled.text : NULL;

	struct protobuf packet;
	encode_number(empty(&packet), PACKET_SEQUENCE_FLAGS, SEQUENCE_STATE_CLEARED);
	write_packet(&perfetto, &packet);
	return timeline_decode(&perfetto.plan, decoder,
			       (struct call_observer){ &perfetto, begin_slice, end_slice, mark_event });
}
