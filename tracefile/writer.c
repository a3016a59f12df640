/* SPDX-License-Identifier: MIT */
#include "tracefile/writer.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stddef.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "tracefile/crc32c.h"

enum {
	FLUSH_BYTES = 256 * KIB,
	MAX_IDS = TRACE_MAX_EVENTS + CPU_SETSIZE,
	CHECKSUM_BYTES = sizeof(struct trace_record) + sizeof(struct trace_record_checksum),
};

struct index_entry {
	uint64_t file_offset;
	uint64_t size;
};

struct trace_writer {
	int fd;
	enum trace_layout layout;
	bool has_pt;
	uint64_t written;
	uint64_t data_offset;
	uint32_t events_crc32c;
	struct trace_records pending; /* since the last checksum */
	VEC(struct index_entry) index;
	int failure;
	struct ptbuf_error failure_reason;
};

enum trace_layout trace_layout_for(int fd)
{
	struct stat status;
	bool is_empty_file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0;
	return is_empty_file && !(fcntl(fd, F_GETFL) & O_APPEND) ? TRACE_LAYOUT_FILE : TRACE_LAYOUT_PIPE;
}

static void fail(struct trace_writer *writer, int code)
{
	if (!writer->failure)
		writer->failure = FAIL(&writer->failure_reason, code, "cannot write the trace: %s", strerror(-code));
}

static void check(struct trace_writer *writer, int result)
{
	if (result < 0)
		fail(writer, result);
}

static int outcome(const struct trace_writer *writer, struct ptbuf_error *error)
{
	if (writer->failure && error)
		*error = writer->failure_reason;
	return writer->failure;
}

static void write_parts(struct trace_writer *writer, struct iovec *parts, size_t count)
{
	while (count > 0 && !writer->failure) {
		ssize_t done = writev(writer->fd, parts, count);
		if (done < 0) {
			if (errno == EAGAIN) /* the client that opened it may have set O_NONBLOCK */
				poll(&(struct pollfd){ .fd = writer->fd, .events = POLLOUT }, 1, -1);
			else if (errno != EINTR)
				fail(writer, -errno);
			continue;
		}
		writer->written += done;
		for (; count > 0 && (size_t)done >= parts->iov_len; parts++, count--)
			done -= parts->iov_len;
		if (count > 0)
			*parts = (struct iovec){ (uint8_t *)parts->iov_base + done, parts->iov_len - done };
	}
}

static void write_bytes(struct trace_writer *writer, const void *bytes, size_t size)
{
	write_parts(writer, &(struct iovec){ (void *)bytes, size }, 1);
}

static void patch_header(struct trace_writer *writer, size_t offset, uint64_t value)
{
	if (writer->layout == TRACE_LAYOUT_FILE && !writer->failure &&
	    pwrite(writer->fd, &value, sizeof(value), offset) < 0)
		fail(writer, -errno);
}

static void append(struct trace_writer *writer, const void *bytes, size_t size)
{
	if (!VEC_RESERVE(&writer->pending.bytes, size)) {
		fail(writer, -ENOMEM);
	} else if (size) {
		memcpy(writer->pending.bytes.items + writer->pending.bytes.count, bytes, size);
		writer->pending.bytes.count += size;
	}
}

static uint32_t crc_of(const struct trace_piece *piece)
{
	const struct iovec *parts = piece->parts;
	return piece->crc32c
		       ?: crc32c(crc32c(0, parts[0].iov_base, parts[0].iov_len), parts[1].iov_base, parts[1].iov_len);
}

/* Writes the pending records, then the piece's bytes if there is one, then a checksum of both. */
static void write_span(struct trace_writer *writer, const struct trace_piece *piece)
{
	static const uint8_t zeroes[8];
	struct {
		struct trace_record record;
		struct trace_record_checksum body;
	} checksum = { .record = { .header = { .type = PERF_RECORD_HEADER_EVENT_TYPE, .size = CHECKSUM_BYTES },
				   .magic = TRACE_RECORD_MAGIC,
				   .kind = TRACE_RECORD_CHECKSUM,
				   .body_size = sizeof(checksum.body) },
		       .body.events_crc32c = writer->events_crc32c };
	struct iovec parts[5] = { { writer->pending.bytes.items, writer->pending.bytes.count } };
	size_t count = 1;
	checksum.body.size = parts[0].iov_len;
	checksum.body.crc32c = crc32c(0, parts[0].iov_base, parts[0].iov_len);

	if (piece) {
		size_t size = trace_piece_size(piece), padding = -size % 8;
		parts[count++] = piece->parts[0];
		parts[count++] = piece->parts[1];
		parts[count++] = (struct iovec){ (void *)zeroes, padding };
		checksum.body.size += size + padding;
		checksum.body.crc32c = crc32c(crc32c_join(checksum.body.crc32c, crc_of(piece), size), zeroes, padding);
	}
	if (checksum.body.size == 0)
		return;
	parts[count++] = (struct iovec){ &checksum, sizeof(checksum) };
	/* Only a hint: it spares the file system from reserving each block by itself. The write reports any failure. */
	if (writer->layout == TRACE_LAYOUT_FILE && checksum.body.size >= FLUSH_BYTES)
		fallocate(writer->fd, FALLOC_FL_KEEP_SIZE, writer->written, checksum.body.size + sizeof(checksum));
	write_parts(writer, parts, count);
	writer->pending.bytes.count = 0;

	/* The header's size is updated after the write: perf hangs on one that reaches past the end of the file. */
	patch_header(writer, offsetof(struct perf_file_header, data.size), writer->written - writer->data_offset);
}

/* The ids of all events in turn. The last has all that remain. Returns how many there are. */
static size_t list_ids(const struct trace_setup *setup, uint64_t ids[static MAX_IDS])
{
	for (size_t i = 0; i < setup->event_count; i++)
		ids[i] = i + 1;
	for (uint32_t cpu = 0; cpu < setup->sampled_cpus; cpu++)
		ids[setup->event_count + cpu] = trace_aux_sample_id(cpu);
	return setup->event_count + setup->sampled_cpus;
}

static size_t size_of_ids(const struct trace_setup *setup, size_t event)
{
	return sizeof(uint64_t) * (1 + (event + 1 == setup->event_count ? setup->sampled_cpus : 0));
}

static void write_file_header(struct trace_writer *writer, const struct trace_setup *setup)
{
	struct file_attr {
		struct perf_event_attr attr;
		struct perf_file_section ids;
	} attrs[TRACE_MAX_EVENTS];
	uint64_t ids[MAX_IDS];
	size_t ids_size = list_ids(setup, ids) * sizeof(*ids), attrs_size = setup->event_count * sizeof(*attrs);
	struct perf_file_header header = {
		.magic = PERF_FILE_MAGIC,
		.size = sizeof(header),
		.attr_size = sizeof(*attrs),
		.attrs = { sizeof(header) + ids_size, attrs_size },
		.data = { sizeof(header) + ids_size + attrs_size, 0 },
	};

	for (size_t i = 0; i < setup->event_count; i++) {
		attrs[i] = (struct file_attr){ setup->events[i],
					       { sizeof(header) + i * sizeof(*ids), size_of_ids(setup, i) } };
		attrs[i].attr.size = sizeof(attrs[i].attr);
		writer->events_crc32c = crc32c(writer->events_crc32c, &attrs[i].attr, sizeof(attrs[i].attr));
	}
	struct iovec parts[] = { { &header, sizeof(header) }, { ids, ids_size }, { attrs, attrs_size } };
	write_parts(writer, parts, ARRAY_LENGTH(parts));
}

static void write_pipe_header(struct trace_writer *writer, const struct trace_setup *setup)
{
	struct perf_pipe_header header = { PERF_FILE_MAGIC, sizeof(header) };
	uint64_t ids[MAX_IDS];
	write_bytes(writer, &header, sizeof(header));
	list_ids(setup, ids);

	for (size_t i = 0; i < setup->event_count; i++) {
		struct {
			struct perf_event_header header;
			struct perf_event_attr attr;
		} record = { { .type = PERF_RECORD_HEADER_ATTR, .size = sizeof(record) + size_of_ids(setup, i) },
			     setup->events[i] };
		record.attr.size = sizeof(record.attr);
		append(writer, &record, sizeof(record));
		append(writer, ids + i, size_of_ids(setup, i));
	}
}

static void add_id_index(struct trace_writer *writer, uint32_t cpus)
{
	struct {
		struct perf_event_header header;
		uint64_t count;
	} index = { { .type = PERF_RECORD_ID_INDEX, .size = sizeof(index) + cpus * sizeof(struct perf_id_index_entry) },
		    cpus };
	append(writer, &index, sizeof(index));
	for (uint32_t cpu = 0; cpu < cpus; cpu++) {
		struct perf_id_index_entry entry = { trace_aux_sample_id(cpu), cpu, cpu, -1 };
		append(writer, &entry, sizeof(entry));
	}
}

static void add_pt_info(struct trace_writer *writer, const struct trace_setup *setup)
{
	struct perf_record_auxtrace_info info = {
		.header = { .type = PERF_RECORD_AUXTRACE_INFO, .size = sizeof(info) + sizeof(setup->pt_info) },
		.type = PERF_AUXTRACE_INTEL_PT,
	};
	append(writer, &info, sizeof(info));
	append(writer, setup->pt_info, sizeof(setup->pt_info));
}

int trace_writer_open(int fd, enum trace_layout layout, const struct trace_setup *setup, struct trace_writer **ret,
		      struct ptbuf_error *error)
{
	AUTO(trace_writer_freep) struct trace_writer *writer = calloc(1, sizeof(*writer));
	if (!writer)
		return FAIL_NO_MEMORY(error);
	writer->fd = fd;
	writer->layout = layout;
	writer->has_pt = setup->has_pt;

	if (layout == TRACE_LAYOUT_FILE)
		write_file_header(writer, setup);
	else
		write_pipe_header(writer, setup);
	writer->data_offset = writer->written;
	if (setup->sampled_cpus)
		add_id_index(writer, setup->sampled_cpus);
	if (setup->has_pt)
		add_pt_info(writer, setup);
	if (writer->failure)
		return outcome(writer, error);
	*ret = TAKE(writer);
	return 0;
}

void trace_writer_free(struct trace_writer *writer)
{
	if (!writer)
		return;
	trace_records_free(&writer->pending);
	VEC_FREE(&writer->index);
	free(writer);
}

int trace_writer_records(struct trace_writer *writer, const void *records, size_t size, struct ptbuf_error *error)
{
	append(writer, records, size);
	if (writer->pending.bytes.count >= FLUSH_BYTES)
		write_span(writer, NULL);
	return outcome(writer, error);
}

int trace_writer_piece(struct trace_writer *writer, const struct trace_piece *piece, struct ptbuf_error *error)
{
	size_t size = trace_piece_size(piece);
	if (size == 0)
		return outcome(writer, error);

	/* Sideband gets a checksum of its own, so that damaged trace bytes do not take it with them. */
	write_span(writer, NULL);
	if (!writer->has_pt) {
		write_span(writer, piece);
		return outcome(writer, error);
	}

	struct perf_record_auxtrace record = {
		.header = { .type = PERF_RECORD_AUXTRACE, .size = sizeof(record) },
		.size = ALIGN_UP(size, 8),
		.offset = piece->position,
		.reference = piece->reference_tsc,
		.idx = piece->ring,
		.tid = piece->tid,
		.cpu = piece->cpu,
		.padding = -size % 8,
	};
	if (writer->layout == TRACE_LAYOUT_FILE &&
	    !VEC_PUSH(&writer->index, (struct index_entry){ writer->written, sizeof(record) }))
		fail(writer, -ENOMEM);
	append(writer, &record, sizeof(record));
	write_span(writer, piece);
	return outcome(writer, error);
}

int trace_writer_end_round(struct trace_writer *writer, struct ptbuf_error *error)
{
	struct perf_event_header record = { .type = PERF_RECORD_FINISHED_ROUND, .size = sizeof(record) };
	append(writer, &record, sizeof(record));
	return trace_writer_flush(writer, error);
}

int trace_writer_flush(struct trace_writer *writer, struct ptbuf_error *error)
{
	write_span(writer, NULL);
	return outcome(writer, error);
}

/* The one feature section. With it perf queues all trace before it reads the sideband. */
static void write_index(struct trace_writer *writer)
{
	uint64_t count = writer->index.count;
	size_t entries_size = count * sizeof(struct index_entry);
	struct perf_file_section section = { writer->written + sizeof(section), sizeof(count) + entries_size };
	struct iovec parts[] = { { &section, sizeof(section) },
				 { &count, sizeof(count) },
				 { writer->index.items, entries_size } };

	write_parts(writer, parts, ARRAY_LENGTH(parts));
	patch_header(writer, offsetof(struct perf_file_header, features), 1ULL << PERF_FEATURE_AUXTRACE);
}

int trace_writer_finish(struct trace_writer *writer, struct ptbuf_error *error)
{
	check(writer, trace_records_add_private(&writer->pending, TRACE_RECORD_END, NULL, 0, NULL, 0));
	write_span(writer, NULL);
	if (writer->layout == TRACE_LAYOUT_FILE && writer->has_pt)
		write_index(writer);
	return outcome(writer, error);
}

uint64_t trace_writer_size(const struct trace_writer *writer)
{
	return writer->written;
}
