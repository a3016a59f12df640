/* SPDX-License-Identifier: MIT */
/*
 * Finds the records of a perf.data. They are taken a span at a time: all up to the next checksum, so that none is
 * believed before it has been checked. One of perf's own files has no checksums, and is a single span.
 */
#include <inttypes.h>

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/trace/crc32c.h"
#include "ptdecode/input/reader.h"

enum {
	PERF_RECORD_HEADER_TRACING_DATA = 66,
	PERF_RECORD_TYPE_LIMIT = 256, /* far above any in use */
	CHECKSUM_RECORD_BYTES = sizeof(struct trace_record) + sizeof(struct trace_record_checksum),
};

/* The input's bytes in a range, waiting for them if need be; fewer at the end of the records. */
static int fetch(struct trace *trace, uint64_t offset, uint64_t size, struct cursor *ret, struct ptbuf_error *error)
{
	uint64_t allowed = MIN(size, trace->limit - offset);
	int r = input_need(trace->input, offset + allowed, error);
	*ret = cursor_slice(input_bytes(trace->input), offset, allowed);
	ret->overrun |= allowed < size;
	return r < 0 ? r : 0;
}

/* With the bytes that follow some records outside their header.size. 0 for nonsense. */
static uint64_t record_size(struct cursor record)
{
	struct perf_event_header header = CURSOR_READ(&record, struct perf_event_header);
	uint64_t extra = 0;
	if (header.size < sizeof(header) || !header.type || header.type >= PERF_RECORD_TYPE_LIMIT)
		return 0;
	if (header.type == PERF_RECORD_AUXTRACE)
		extra = CURSOR_READ(&record, uint64_t);
	else if (header.type == PERF_RECORD_HEADER_TRACING_DATA)
		extra = ALIGN_UP((uint64_t)CURSOR_READ(&record, uint32_t), 8);
	return extra > INT64_MAX ? 0 : header.size + extra;
}

/* `overrun` is set for a record that is cut short, and the record is empty when it is nonsense or there is none. */
static int fetch_record(struct trace *trace, uint64_t offset, struct cursor *ret, struct ptbuf_error *error)
{
	int r = fetch(trace, offset, sizeof(struct perf_event_header), ret, error);
	if (r < 0 || ret->overrun)
		return r;
	struct perf_event_header header = CURSOR_READ(ret, struct perf_event_header);
	r = fetch(trace, offset, header.size, ret, error);
	return r < 0 ? r : fetch(trace, offset, record_size(*ret), ret, error);
}

static bool read_checksum(struct cursor record, struct trace_record_checksum *ret)
{
	struct cursor body, tail;
	return private_record_split(record, &body, &tail) == TRACE_RECORD_CHECKSUM &&
	       cursor_read(&body, ret, sizeof(*ret));
}

static bool is_setup(struct cursor record)
{
	struct cursor body, tail;
	if (private_record_split(record, &body, &tail) == TRACE_RECORD_INFO)
		return true;
	uint32_t type = CURSOR_READ(&record, uint32_t);
	return type == PERF_RECORD_HEADER_ATTR || type == PERF_RECORD_AUXTRACE_INFO;
}

/* Takes in the records up to `end`. Of a damaged span only the set-up is used, since nothing decodes without it. */
static int apply_span(struct trace *trace, uint64_t end, bool damaged, struct ptbuf_error *error)
{
	struct cursor span = cursor_slice(input_bytes(trace->input), trace->offset, end - trace->offset);
	if (damaged) {
		if (!trace->damaged_bytes)
			trace->first_damage = trace->offset;
		trace->damaged_bytes += span.left;
		trace->facts.damaged = true;
	}
	trace->offset = end;

	for (uint64_t size; (size = record_size(span));) {
		struct cursor record = cursor_take(&span, size);
		int r = !damaged || is_setup(record) ? perf_read_record(trace, record, error) : 0;
		if (r < 0)
			return r == -ENOMEM ? FAIL_NO_MEMORY(error) : r;
	}
	return 0;
}

/* Looks for a checksum record by its magic, for when the chain of sizes is broken. `ret` gets its end, or 0. */
static int find_checksum(struct trace *trace, uint64_t *ret, struct ptbuf_error *error)
{
	*ret = 0;
	for (uint64_t offset = trace->offset;; offset++) {
		struct cursor record;
		struct trace_record_checksum checksum;
		int r = fetch(trace, offset, CHECKSUM_RECORD_BYTES, &record, error);
		if (r < 0 || record.overrun)
			return r;
		if (*record.next == PERF_RECORD_HEADER_EVENT_TYPE && read_checksum(record, &checksum)) {
			*ret = offset + CHECKSUM_RECORD_BYTES;
			return 0;
		}
	}
}

static int warn_at_end(struct trace *trace, bool truncated)
{
	const char *path = trace->facts.path;
	bool has_cpu_rings = false;
	VEC_FOREACH(stream, &trace->streams)
		has_cpu_rings |= (*stream)->public.cpu >= 0;

	if (trace->damaged_bytes && trace_warn(trace, "%s is damaged: left out %s, from offset %" PRIu64, path,
					       format_size(trace->damaged_bytes).text, trace->first_damage) < 0)
		return -ENOMEM;
	if (truncated && trace_warn(trace, "%s is truncated: decoding what is there", path) < 0)
		return -ENOMEM;
	if (trace->lost_sideband &&
	    trace_warn(trace, "%s lost sideband records: code may be missing and threads mixed up", path) < 0)
		return -ENOMEM;
	if (has_cpu_rings && !(trace->has_switches && trace->setup.has_time))
		return trace_warn(trace, "%s has no %s, so threads that shared a CPU cannot be told apart", path,
				  trace->setup.has_time ? "context-switch records" : "timestamps");
	return 0;
}

/* The last span has no checksum. It is whole up to `end`, where `rest` is a record that is cut short, or empty. */
static int read_last_span(struct trace *trace, uint64_t end, struct cursor rest, struct ptbuf_error *error)
{
	uint64_t available = MIN(input_bytes(trace->input).left, trace->limit);
	bool is_nonsense = !rest.overrun;
	bool ends_in_trace = rest.left > sizeof(struct perf_record_auxtrace) && *rest.next == PERF_RECORD_AUXTRACE;

	trace->layout.data_end = end;
	int r = apply_span(trace, ends_in_trace ? end + rest.left : end, false, error);
	if (r >= 0 && is_nonsense)
		r = apply_span(trace, available, true, error);
	if (r < 0)
		return r;

	bool is_ours = trace->facts.origin == TRACE_FROM_PTD;
	bool truncated = (!is_nonsense && end < available) ||
			 (!trace->layout.is_pipe_layout && available < trace->limit) ||
			 (is_ours && !trace->has_end_mark && !trace->damaged_bytes);
	trace->facts.damaged |= truncated || trace->lost_sideband;
	trace->complete = true;
	if (!trace->has_pt && trace->facts.damaged)
		return FAIL(error, -EBADMSG, "%s is %s before its trace begins", trace->facts.path,
			    truncated ? "truncated" : "damaged");
	return streams_finish(trace, truncated) < 0 || warn_at_end(trace, truncated) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

static int read_span(struct trace *trace, struct ptbuf_error *error)
{
	struct cursor record;
	struct trace_record_checksum checksum;
	uint64_t end = trace->offset;
	for (;; end += record.left) {
		int r = fetch_record(trace, end, &record, error);
		if (r < 0)
			return r;
		if (record.overrun || !record.left)
			break;
		if (!read_checksum(record, &checksum))
			continue;
		/* What --pack adds to one of perf's files follows records that no checksum covers. */
		uint64_t size = end - trace->offset;
		if (checksum.size > size || (checksum.size < size && trace->facts.origin == TRACE_FROM_PTD))
			break;
		bool intact = crc32c(0, record.next - checksum.size, checksum.size) == checksum.crc32c;
		r = apply_span(trace, end - checksum.size, false, error);
		return r < 0 ? r : apply_span(trace, end + record.left, !intact, error);
	}

	uint64_t way_back = 0;
	bool is_clean_end = record.overrun && !record.left;
	int r = is_clean_end && trace->facts.origin != TRACE_FROM_PTD ? 0 : find_checksum(trace, &way_back, error);
	if (r < 0)
		return r;
	return way_back ? apply_span(trace, way_back, true, error) : read_last_span(trace, end, record, error);
}

int perf_file_read_batch(struct trace *trace, struct ptbuf_error *error)
{
	bool may_be_live = trace->layout.is_pipe_layout && input_is_pipe(trace->input);
	trace->round_ended = false;
	do {
		int r = read_span(trace, error);
		if (r < 0)
			return r;
	} while (!trace->complete && !(may_be_live && trace->round_ended && trace->facts.origin == TRACE_FROM_PTD));

	if (!trace->has_pt)
		return FAIL(error, -ENODATA,
			    "%s holds no Intel PT trace: record with ptctl, or perf record -e intel_pt//u",
			    trace->facts.path);
	return threads_settle(trace) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

static int read_features(struct trace *trace, const struct perf_file_header *header)
{
	struct cursor file = input_bytes(trace->input);
	struct cursor sections = cursor_slice(file, trace->limit, UINT64_MAX);
	sections.overrun = false;
	for (unsigned bit = 0; bit < 8 * sizeof(header->features); bit++) {
		if (!(header->features[bit / 64] >> bit % 64 & 1))
			continue;
		struct perf_file_section section = CURSOR_READ(&sections, struct perf_file_section);
		struct cursor bytes = cursor_slice(file, section.offset, section.size);
		if (!sections.overrun && !bytes.overrun && perf_read_feature(trace, bit, bytes) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int read_file_header(struct trace *trace, struct ptbuf_error *error)
{
	int r = input_need(trace->input, UINT64_MAX, error);
	if (r < 0)
		return r;
	struct cursor file = input_bytes(trace->input), start = file;
	struct perf_file_header header = CURSOR_READ(&start, struct perf_file_header);
	struct cursor attrs = cursor_slice(file, header.attrs.offset, header.attrs.size);
	if (!start.overrun && (header.size != sizeof(header) || header.attr_size <= sizeof(struct perf_file_section) ||
			       header.data.size > INT64_MAX))
		return FAIL(error, -EBADMSG, "%s has a damaged perf.data header", trace->facts.path);
	if (start.overrun || attrs.overrun || header.data.offset > file.left)
		return FAIL(error, -EBADMSG, "%s is truncated before its trace begins", trace->facts.path);

	while (attrs.left >= header.attr_size) {
		struct cursor attr = cursor_take(&attrs, header.attr_size - sizeof(struct perf_file_section));
		struct perf_file_section ids = CURSOR_READ(&attrs, struct perf_file_section);
		if (perf_read_attr(trace, attr, cursor_slice(file, ids.offset, ids.size)) < 0)
			return FAIL_NO_MEMORY(error);
	}

	/* perf fills in the size last, so a killed one leaves 0. */
	trace->offset = trace->layout.data_start = header.data.offset;
	trace->limit = header.data.size ? header.data.offset + header.data.size : UINT64_MAX;
	return read_features(trace, &header) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

int perf_file_open(struct trace *trace, struct ptbuf_error *error)
{
	struct cursor start;
	trace->facts.origin = TRACE_FROM_PERF;
	trace->limit = UINT64_MAX;
	int r = fetch(trace, 0, sizeof(struct perf_pipe_header), &start, error);
	if (r < 0)
		return r;

	trace->layout.is_pipe_layout =
		CURSOR_READ(&start, struct perf_pipe_header).size == sizeof(struct perf_pipe_header);
	if (trace->layout.is_pipe_layout)
		trace->offset = trace->layout.data_start = sizeof(struct perf_pipe_header);
	else
		r = read_file_header(trace, error);
	return r < 0 ? r : perf_file_read_batch(trace, error);
}
