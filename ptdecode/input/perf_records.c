/* SPDX-License-Identifier: MIT */
/* The records that the kernel and perf define. */
#include <sys/mman.h>

#include "base/error.h"
#include "ptdecode/input/reader.h"

enum {
	PERF_RECORD_HEADER_BUILD_ID = 67,
	PERF_RECORD_TIME_CONVERSION = 79,
	PERF_RECORD_HEADER_FEATURE = 80,
	PERF_RECORD_COMPRESSED = 81,
	PERF_RECORD_COMPRESSED2 = 83,
};

/*
 * The index of the event that wrote a sideband record, or -1 when the trace has no events. Where events differ in
 * sample_type, perf sets PERF_SAMPLE_IDENTIFIER, which makes the id the record's last word.
 */
static int event_of_record(const struct trace *trace, struct cursor record)
{
	struct cursor last = cursor_slice(record, record.left - sizeof(uint64_t), sizeof(uint64_t));
	if (!trace->events.count)
		return -1;
	int index = trace->sample_types_differ ? trace_event_by_id(trace, CURSOR_READ(&last, uint64_t)) : 0;
	return MAX(index, 0);
}

/* The fields that sample_id_all puts at the end of a record. */
static struct pending_event read_sample_id(const struct trace *trace, struct cursor record)
{
	struct pending_event event = { .pid = -1, .tid = -1, .cpu = -1 };
	int index = event_of_record(trace, record);
	const struct perf_event_attr *attr = index >= 0 ? &trace->events.items[index] : NULL;
	uint64_t type = attr && attr->sample_id_all ? attr->sample_type : 0;
	type &= PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
		PERF_SAMPLE_IDENTIFIER;
	size_t size = __builtin_popcountll(type) * sizeof(uint64_t);
	if (size + sizeof(struct perf_event_header) > record.left)
		return event;

	cursor_take(&record, record.left - size);
	if (type & PERF_SAMPLE_TID) {
		event.pid = CURSOR_READ(&record, int32_t);
		event.tid = CURSOR_READ(&record, int32_t);
	}
	if (type & PERF_SAMPLE_TIME)
		event.time = CURSOR_READ(&record, uint64_t);
	cursor_take(&record, __builtin_popcountll(type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)) * sizeof(uint64_t));
	if (type & PERF_SAMPLE_CPU)
		event.cpu = (int32_t)CURSOR_READ(&record, uint64_t);
	return event;
}

static int read_mmap(struct trace *trace, struct perf_event_header header, struct cursor record, uint64_t time)
{
	struct perf_record_mmap2 map = { .prot = PROT_EXEC };
	cursor_read(&record, &map, header.type == PERF_RECORD_MMAP2 ? sizeof(map) : offsetof(typeof(map), major));
	const char *path = cursor_text(&record);
	uint16_t mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
	if (record.overrun || header.misc & PERF_RECORD_MISC_MMAP_DATA || mode == PERF_RECORD_MISC_GUEST_KERNEL ||
	    !map.length || map.length > UINT64_MAX - map.start)
		return 0;

	struct file_name *name = embedded_file_name(trace, path);
	if (!name)
		return -ENOMEM;
	struct code_change change = { .kind = CODE_MAPPED,
				      .pid = mode == PERF_RECORD_MISC_KERNEL ? -1 : (int32_t)map.pid,
				      .names_before = trace->embedded_names,
				      .time = time,
				      .start = map.start,
				      .size = map.length,
				      .file_offset = map.file_offset,
				      .path = name->path };
	if (header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
		const uint8_t *field = (const uint8_t *)&map + offsetof(typeof(map), major);
		change.build_id.size = MIN(field[0], PERF_BUILD_ID_BYTES);
		memcpy(change.build_id.bytes, field + sizeof(uint32_t), change.build_id.size);
	} else {
		change.inode = map.inode;
	}
	return threads_queue_code(trace, map.tid, &change);
}

/* BPF programs and trampolines. One that goes is left in place, until another takes its address. */
static int read_kernel_symbol(struct trace *trace, struct cursor body, uint64_t time)
{
	struct {
		uint64_t address;
		uint32_t size;
		uint16_t type, flags;
	} symbol;
	cursor_read(&body, &symbol, sizeof(symbol));
	const char *name = cursor_text(&body);
	if (body.overrun || symbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER || !symbol.size ||
	    symbol.size > UINT64_MAX - symbol.address)
		return 0;
	struct code_change change = { .kind = CODE_NAMED,
				      .pid = -1,
				      .time = time,
				      .start = symbol.address,
				      .size = symbol.size,
				      .path = trace_printable(trace, name) };
	return change.path ? threads_queue_code(trace, -1, &change) : -ENOMEM;
}

/* The bytes are copied, since the record may have been decompressed. */
static int read_text_poke(struct trace *trace, struct cursor body, uint64_t time)
{
	uint64_t address = CURSOR_READ(&body, uint64_t);
	uint16_t old_size = CURSOR_READ(&body, uint16_t), size = CURSOR_READ(&body, uint16_t);
	struct cursor bytes = cursor_slice(body, old_size, size);
	if (bytes.overrun || !size || size > UINT64_MAX - address)
		return 0;
	uint8_t *copy = trace_own(trace, malloc(size));
	if (!copy)
		return -ENOMEM;
	struct code_change change = { .kind = CODE_GENERATED,
				      .pid = -1,
				      .time = time,
				      .start = address,
				      .size = size,
				      .bytes = memcpy(copy, bytes.next, size) };
	trace->kernel_patches++;
	return threads_queue_code(trace, -1, &change);
}

static int read_comm(struct trace *trace, struct cursor record, struct pending_event event)
{
	struct perf_record_comm comm = CURSOR_READ(&record, struct perf_record_comm);
	event.kind = comm.header.misc & PERF_RECORD_MISC_COMM_EXEC ? PENDING_EXEC : PENDING_RENAME;
	event.pid = comm.pid;
	event.tid = comm.tid;
	event.comm = trace_printable(trace, cursor_text(&record));
	return event.comm ? threads_queue(trace, event) : -ENOMEM;
}

static int read_task(struct trace *trace, struct cursor record, struct pending_event event)
{
	struct perf_record_task task = CURSOR_READ(&record, struct perf_record_task);
	event.kind = task.header.type == PERF_RECORD_FORK ? PENDING_FORK : PENDING_EXIT;
	event.pid = task.pid;
	event.tid = task.tid;
	event.parent.pid = task.ppid;
	event.parent.tid = task.ptid;
	event.parent.shares_code = !(task.header.misc & PERF_RECORD_MISC_FORK_EXEC);
	return threads_queue(trace, event);
}

/*
 * A loss that PERF_RECORD_AUX reports. ptd's own traces describe it more fully in a LOSS record, so theirs are skipped.
 */
static int read_aux(struct trace *trace, struct cursor body, struct pending_event event)
{
	uint64_t offset = CURSOR_READ(&body, uint64_t);
	uint64_t size = CURSOR_READ(&body, uint64_t);
	uint64_t flags = CURSOR_READ(&body, uint64_t);
	if (!(flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL)) || flags & PERF_AUX_FLAG_OVERWRITE ||
	    trace->facts.origin == TRACE_FROM_PTD)
		return 0;
	struct stream_loss loss = { .position = offset + size,
				    .cause = flags & PERF_AUX_FLAG_TRUNCATED ? TRACE_BREAK_RING_FULL
									     : TRACE_BREAK_PARTIAL };
	return streams_add_loss(trace, (struct stream_key){ .cpu = event.cpu, .tid = event.tid }, loss);
}

static int read_auxtrace(struct trace *trace, struct perf_event_header header, struct cursor record)
{
	struct cursor fixed = cursor_take(&record, header.size);
	struct perf_record_auxtrace piece = CURSOR_READ(&fixed, struct perf_record_auxtrace);
	if (fixed.overrun)
		return 0;
	uint64_t size = piece.size - (piece.padding < 8 && piece.padding <= piece.size ? piece.padding : 0);
	return streams_add_piece(trace, &piece, cursor_take(&record, size));
}

static int read_sideband(struct trace *trace, struct perf_event_header header, struct cursor record)
{
	struct cursor body = cursor_slice(record, sizeof(header), record.left - sizeof(header));
	if (header.type == PERF_RECORD_SAMPLE)
		return samples_read(trace, header, body);
	struct pending_event event = read_sample_id(trace, record);

	switch (header.type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return read_mmap(trace, header, record, event.time);
	case PERF_RECORD_KSYMBOL:
		return read_kernel_symbol(trace, body, event.time);
	case PERF_RECORD_TEXT_POKE:
		return read_text_poke(trace, body, event.time);
	case PERF_RECORD_COMM:
		return read_comm(trace, record, event);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return read_task(trace, record, event);
	case PERF_RECORD_ITRACE_START:
		event.kind = PENDING_SWITCH_IN;
		event.pid = CURSOR_READ(&body, int32_t);
		event.tid = CURSOR_READ(&body, int32_t);
		return threads_queue(trace, event);
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		event.kind = header.misc & PERF_RECORD_MISC_SWITCH_OUT ? PENDING_SWITCH_OUT : PENDING_SWITCH_IN;
		return threads_queue(trace, event);
	case PERF_RECORD_AUX:
		return read_aux(trace, body, event);
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES: {
		trace->lost_sideband |= header.type == PERF_RECORD_LOST;
		cursor_take(&body, header.type == PERF_RECORD_LOST ? sizeof(uint64_t) : 0);
		struct trace_sample_loss loss = { event.time, 0, CURSOR_READ(&body, uint64_t), TRACE_BREAK_RING_FULL };
		return trace->has_pt ? 0 : samples_add_loss(trace, loss);
	}
	default:
		return 0;
	}
}

/* perf record -z: the kernel's records as one zstd stream, cut anywhere. */
static int read_compressed(struct trace *trace, struct cursor compressed, struct ptbuf_error *error)
{
	if (!trace->decompressor && !(trace->decompressor = ZSTD_createDStream()))
		return -ENOMEM;
	trace->compressed_bytes += compressed.left;
	ZSTD_inBuffer from = { compressed.next, compressed.left, 0 };
	ZSTD_outBuffer to;
	do {
		if (!VEC_RESERVE(&trace->decompressed, ZSTD_DStreamOutSize()))
			return -ENOMEM;
		to = (ZSTD_outBuffer){ trace->decompressed.items, trace->decompressed.capacity,
				       trace->decompressed.count };
		if (ZSTD_isError(ZSTD_decompressStream(trace->decompressor, &to, &from)))
			return FAIL(error, -EBADMSG, "%s has damaged compressed records", trace->facts.path);
		trace->decompressed_bytes += to.pos - trace->decompressed.count;
		if (exceeds_compression_ratio(trace->compressed_bytes, trace->decompressed_bytes))
			return FAIL(error, -E2BIG, "%s unpacks to more than %d times its size, which is the limit",
				    trace->facts.path, LIMIT_UNPACKED_RATIO);

		struct cursor records = { .next = to.dst, .left = to.pos };
		for (;;) {
			struct cursor peek = records;
			struct perf_event_header header = CURSOR_READ(&peek, struct perf_event_header);
			header.size = MAX(header.size, sizeof(header));
			if (header.size > records.left)
				break;
			if (read_sideband(trace, header, cursor_take(&records, header.size)) < 0)
				return -ENOMEM;
		}
		memmove(to.dst, records.next, records.left);
		trace->decompressed.count = records.left;
		int r = trace_check_limits(trace, error);
		if (r < 0)
			return r;
	} while (from.pos < from.size || to.pos == to.size);
	return 0;
}

int perf_read_record(struct trace *trace, struct cursor record, struct ptbuf_error *error)
{
	record.overrun = false;
	struct cursor body = record;
	struct perf_event_header header = CURSOR_READ(&body, struct perf_event_header);
	if (body.overrun)
		return 0;

	if (header.type == PERF_RECORD_HEADER_EVENT_TYPE)
		return private_read_record(trace, record, error);
	trace->recording_began = true;
	switch (header.type) {
	case PERF_RECORD_AUXTRACE:
		return read_auxtrace(trace, header, record);
	case PERF_RECORD_AUXTRACE_INFO:
		return perf_read_auxtrace_info(trace, record);
	case PERF_RECORD_TIME_CONVERSION:
		return perf_read_time_conversion(trace, body);
	case PERF_RECORD_HEADER_ATTR: {
		struct cursor peek = body;
		struct cursor attr = cursor_take(&body, CURSOR_READ(&peek, struct perf_event_attr).size);
		return perf_read_attr(trace, attr, body);
	}
	case PERF_RECORD_HEADER_BUILD_ID:
		return perf_read_build_id(trace, record);
	case PERF_RECORD_HEADER_FEATURE: {
		uint64_t feature = CURSOR_READ(&body, uint64_t);
		return perf_read_feature(trace, feature, body);
	}
	case PERF_RECORD_FINISHED_ROUND:
		trace->round_ended = true;
		return 0;
	case PERF_RECORD_COMPRESSED:
		return read_compressed(trace, body, error);
	case PERF_RECORD_COMPRESSED2:
		return read_compressed(trace, cursor_take(&body, CURSOR_READ(&body, uint64_t)), error);
	default:
		return read_sideband(trace, header, record);
	}
}
