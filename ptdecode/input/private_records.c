/* SPDX-License-Identifier: MIT */
/* The records that ptd adds to perf's: see tracefile/format.h. */
#include <signal.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/signals.h"
#include "ptdecode/input/reader.h"

enum {
	RECENT_ENDS = 1024
};

unsigned private_record_split(struct cursor record, struct cursor *ret_body, struct cursor *ret_tail)
{
	struct trace_record head = CURSOR_READ(&record, struct trace_record);
	*ret_body = cursor_take(&record, head.body_size);
	*ret_tail = cursor_take(&record, head.tail_size);
	bool is_ours = head.header.type == PERF_RECORD_HEADER_EVENT_TYPE && head.magic == TRACE_RECORD_MAGIC;
	return is_ours && !record.overrun ? head.kind : 0;
}

static const char *value_of(const char *entry, const char *key)
{
	size_t length = strlen(key);
	return strncmp(entry, key, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

static int read_info(struct trace *trace, struct cursor body, struct cursor tail, struct ptbuf_error *error)
{
	struct trace_facts *facts = &trace->facts;
	struct trace_record_info info = CURSOR_READ(&body, struct trace_record_info);
	if (info.major != TRACE_VERSION_MAJOR)
		return FAIL(error, -ENOTSUP, "%s has format version %u, and this ptdecode reads version %u: upgrade it",
			    facts->path, info.major, TRACE_VERSION_MAJOR);
	if (facts->origin == TRACE_FROM_PTD)
		return 0;

	trace->recording_began = true;
	facts->origin = TRACE_FROM_PTD;
	facts->mode = info.flags & TRACE_INFO_SNAPSHOT ? "snapshot" : "full";
	facts->slowed = info.flags & TRACE_INFO_SLOWED;
	facts->first_pid = info.pid;
	trace->has_overlapping_snapshots = false;
	trace->setup.cpu_family = info.cpu_family;
	trace->setup.cpu_model = info.cpu_model;
	trace->setup.cpu_stepping = info.cpu_stepping;

	const struct {
		const char *key;
		const char **field;
	} texts[] = { { "source", &facts->source },
		      { "event", &facts->event },
		      { "filter", &facts->filter },
		      { "session", &facts->session },
		      { "host", &facts->host } };
	while (tail.left) {
		const char *entry = cursor_text(&tail), *value = value_of(entry, "arg");
		if (value && trace_add_command_word(trace, value) < 0)
			return -ENOMEM;
		for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
			value = value_of(entry, texts[i].key);
			if (value && !(*texts[i].field = trace_printable(trace, value)))
				return -ENOMEM;
		}
	}
	trace->setup.never_defers_tips = facts->source && strcmp(facts->source, "soft") == 0;
	return 0;
}

static int read_jit(struct trace *trace, struct cursor body, struct cursor tail)
{
	struct trace_record_jit jit = CURSOR_READ(&body, struct trace_record_jit);
	if (!tail.left || tail.left > UINT64_MAX - jit.address)
		return 0;
	struct code_change change = { .kind = CODE_GENERATED,
				      .pid = jit.pid ?: -1,
				      .time = jit.time,
				      .start = jit.address,
				      .size = tail.left,
				      .bytes = tail.next };
	return threads_queue_code(trace, jit.pid, &change);
}

static int read_filter(struct trace *trace, struct cursor body)
{
	struct trace_record_filter filter = CURSOR_READ(&body, struct trace_record_filter);
	if (filter.index >= TRACE_MAX_ADDRESS_RANGES || filter.kind > TRACE_FILTER_STOP)
		return 0;
	struct trace_record_filter *copy = trace_own(trace, malloc(sizeof(*copy)));
	if (!copy)
		return -ENOMEM;
	*copy = filter;
	return threads_queue(trace, (struct pending_event){ .kind = PENDING_FILTER,
							    .pid = filter.pid,
							    .tid = filter.pid,
							    .time = filter.time,
							    .filter = copy });
}

static int read_loss(struct trace *trace, struct cursor body)
{
	static const enum trace_break causes[] = {
		[TRACE_LOSS_OVERWRITTEN] = TRACE_BREAK_OVERWRITTEN, [TRACE_LOSS_RING_FULL] = TRACE_BREAK_RING_FULL,
		[TRACE_LOSS_TRACING_OFF] = TRACE_BREAK_TRACING_OFF, [TRACE_LOSS_PARTIAL] = TRACE_BREAK_PARTIAL,
		[TRACE_LOSS_SLOW_READER] = TRACE_BREAK_SLOW_READER, [TRACE_LOSS_NO_RING] = TRACE_BREAK_NO_RING,
	};
	struct trace_record_loss record = CURSOR_READ(&body, struct trace_record_loss);
	if (record.cause == TRACE_LOSS_SIDEBAND) {
		trace->lost_sideband = true;
		return 0;
	}
	bool is_known = record.cause && record.cause < ARRAY_LENGTH(causes);
	struct stream_loss loss = { record.position, is_known ? causes[record.cause] : TRACE_BREAK_TRACING_OFF,
				    record.bytes, record.duration, record.time };
	if (!trace->has_pt && !trace->damaged_bytes)
		return samples_add_loss(trace, (struct trace_sample_loss){ record.time, loss.ns, 0, loss.cause });
	return streams_add_loss(trace, (struct stream_key){ record.ring, record.cpu, record.tid }, loss);
}

/*
 * A crash is recorded as a TRIGGER and perhaps an EXIT, in either order. This finds the trace_end that the first made.
 */
static struct trace_end *recent_end(struct trace *trace, int32_t pid)
{
	for (size_t age = 0; age < MIN(trace->facts.ends.count, RECENT_ENDS); age++) {
		struct trace_end *end = VEC_LAST(&trace->facts.ends) - age;
		if (end->pid == pid)
			return end;
	}
	return NULL;
}

void trace_end_set_siginfo(struct trace_end *end, int code, uint64_t address, int32_t sender)
{
	end->has_fault_address = code > 0 && code != SI_KERNEL && end->signal != SIGTRAP;
	end->fault_address = address;
	/* The kernel raises SIGXFSZ as if the process had sent it to itself. */
	end->was_sent = signal_has_sender(code) && end->signal != SIGXFSZ;
	end->sender = end->was_sent ? sender : 0;
}

static int read_trigger(struct trace *trace, struct cursor body, struct cursor tail)
{
	struct trace_facts *facts = &trace->facts;
	struct trace_record_trigger trigger = CURSOR_READ(&body, struct trace_record_trigger);
	const char *text = cursor_text(&tail);
	if (!facts->trigger_kind || trigger.kind == TRACE_TRIGGER_TIMEOUT) {
		facts->trigger = *text ? trace_printable(trace, text) : NULL;
		if (*text && !facts->trigger)
			return -ENOMEM;
		facts->trigger_kind = trigger.kind;
		facts->trigger_pid = trigger.pid;
		facts->trigger_time = trigger.time;
		facts->trigger_tid = trigger.tid;
		facts->trigger_duration = trigger.duration;
	}
	if (trigger.kind != TRACE_TRIGGER_CRASH)
		return 0;

	struct trace_end crash = { .pid = trigger.pid,
				   .tid = trigger.tid ?: trigger.pid,
				   .time = trigger.time,
				   .signal = trigger.signal,
				   .last_signal = trigger.signal,
				   .crashed = trigger.signal,
				   .suspect = !trigger.signal,
				   .ip = trigger.flags & TRACE_TRIGGER_HAS_IP ? trigger.ip : 0,
				   .handled = trigger.handled };
	if (trigger.flags & (TRACE_TRIGGER_HAS_CODE | TRACE_TRIGGER_HAS_ADDRESS))
		trace_end_set_siginfo(&crash, trigger.flags & TRACE_TRIGGER_HAS_CODE ? trigger.code : SEGV_MAPERR,
				      trigger.address, trigger.sender);
	struct trace_end *known = recent_end(trace, trigger.pid);
	if (!known || (!known->signal && known->time < crash.time))
		return VEC_PUSH(&facts->ends, crash) ? 0 : -ENOMEM;
	crash.exited = crash.signal && !known->last_signal;
	crash.last_signal = known->last_signal;
	crash.exit_code = known->exit_code;
	crash.has_status = known->has_status;
	*known = crash;
	return 0;
}

static int read_exit(struct trace *trace, struct cursor body)
{
	struct trace_record_exit exit = CURSOR_READ(&body, struct trace_record_exit);
	int signal = WIFSIGNALED(exit.status) ? WTERMSIG(exit.status) : 0;
	struct trace_end *known = recent_end(trace, exit.pid);
	if (known && (known->signal || (known->suspect && !known->has_status))) {
		known->exited = known->signal && !signal;
		known->last_signal = signal;
		known->exit_code = signal ? 0 : WEXITSTATUS(exit.status);
		known->has_status = true;
		return 0;
	}
	struct trace_end end = { .pid = exit.pid,
				 .tid = exit.pid,
				 .time = exit.time,
				 .exit_code = signal ? 0 : WEXITSTATUS(exit.status),
				 .signal = signal,
				 .last_signal = signal,
				 .has_status = true,
				 .crashed = is_crash_signal(signal) };
	return VEC_PUSH(&trace->facts.ends, end) ? 0 : -ENOMEM;
}

static int read_untraced(struct trace *trace, struct cursor body, struct cursor tail)
{
	struct trace_untraced program = { .pid = CURSOR_READ(&body, struct trace_record_untraced).pid };
	program.path = trace_printable(trace, cursor_text(&tail));
	program.reason = trace_printable(trace, cursor_text(&tail));
	return program.path && program.reason && VEC_PUSH(&trace->facts.untraced, program) ? 0 : -ENOMEM;
}

int private_read_record(struct trace *trace, struct cursor record, struct ptbuf_error *error)
{
	struct cursor body, tail;
	unsigned kind = private_record_split(record, &body, &tail);
	if (!kind || kind == TRACE_RECORD_CHECKSUM)
		return 0;
	trace->kept_records++;
	switch (kind) {
	case TRACE_RECORD_INFO:
		return read_info(trace, body, tail, error);
	case TRACE_RECORD_END:
		trace->has_end_mark = true;
		return 0;
	case TRACE_RECORD_IMAGE:
	case TRACE_RECORD_IMAGE_LINK:
	case TRACE_RECORD_IMAGE_RANGE:
	case TRACE_RECORD_IMAGE_NAME:
	case TRACE_RECORD_PLACEMENT:
		return embedded_read_record(trace, kind, body, tail);
	case TRACE_RECORD_JIT:
		return read_jit(trace, body, tail);
	case TRACE_RECORD_FILTER:
		return read_filter(trace, body);
	case TRACE_RECORD_LOSS:
		return read_loss(trace, body);
	case TRACE_RECORD_TRIGGER:
		return read_trigger(trace, body, tail);
	case TRACE_RECORD_EXIT:
		return read_exit(trace, body);
	case TRACE_RECORD_UNTRACED:
		return read_untraced(trace, body, tail);
	default:
		return VEC_PUSH(&trace->extra_records, (struct trace_extra_record){ kind, body, tail }) ? 0 : -ENOMEM;
	}
}
