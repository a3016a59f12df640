/* SPDX-License-Identifier: MIT */
/*
 * Finds the records of a perf.data. They are taken a span at a time: all up to the next checksum, so that none is
 * believed before it has been checked. One of perf's own files has no checksums, and is a single span.
 */
#include <inttypes.h>

#include "base/error.h"
#include "base/units.h"
#include "ptdecode/input/checksums.h"
#include "ptdecode/input/reader.h"
#include "tracefile/crc32c.h"

enum {
	PERF_RECORD_HEADER_TRACING_DATA = 66,
	MAX_DAMAGE_WARNINGS = 8,
	SEARCH_BYTES = 64 * KIB,
	PERF_RECORD_TYPE_LIMIT = 256, /* far above any in use */
};

/* The input's bytes in a range, waiting for them if need be; fewer at the end of the records. */
static int fetch(struct trace *trace, uint64_t offset, uint64_t size, struct cursor *ret, struct ptbuf_error *error)
{
	uint64_t allowed = MIN(size, trace->limit - MIN(offset, trace->limit));
	int r = input_need(trace->input, offset + allowed, error);
	*ret = cursor_slice(input_bytes(trace->input), offset, allowed);
	ret->overrun |= allowed < size;
	return r < 0 ? r : 0;
}

/* The size of a record, with the data that follows some kinds outside their header.size. 0 for an invalid header. */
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

/* `ret->overrun` is set for a truncated record. `ret` is empty for an invalid header, and at the end. */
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

static int note_damage(struct trace *trace, uint64_t offset, uint64_t size)
{
	trace->damaged_bytes += size;
	trace->facts.damaged = true;
	if (++trace->damaged_places > MAX_DAMAGE_WARNINGS)
		return 0;
	return trace_warn(trace, "%s is damaged at offset %" PRIu64 ", somewhere in %s: decoding the rest",
			  trace->facts.path, offset, format_size(size).text);
}

static int apply_record(struct trace *trace, struct cursor record, struct ptbuf_error *error)
{
	int r = perf_read_record(trace, record, error);
	if (r >= 0)
		r = trace_check_limits(trace, error);
	return r == -ENOMEM ? FAIL_NO_MEMORY(error) : r;
}

int perf_read_records(struct trace *trace, struct cursor *records, struct ptbuf_error *error)
{
	int r = 0;
	for (uint64_t size; r >= 0 && (size = record_size(*records)) && size <= records->left;)
		r = apply_record(trace, cursor_take(records, size), error);
	return r;
}

/* Takes in the records up to `end`. Of a damaged span only the set-up is used, since nothing decodes without it. */
static int apply_span(struct trace *trace, uint64_t end, bool damaged, struct ptbuf_error *error)
{
	struct cursor span = cursor_slice(input_bytes(trace->input), trace->offset, end - trace->offset);
	if (damaged && span.left && note_damage(trace, trace->offset, span.left) < 0)
		return FAIL_NO_MEMORY(error);
	trace->offset = end;

	for (uint64_t size; (size = record_size(span));) {
		struct cursor record = cursor_take(&span, size);
		int r = !damaged || is_setup(record) ? apply_record(trace, record, error) : 0;
		if (r < 0)
			return r;
	}
	return 0;
}

/* Reads up to the end of the checksum record at `offset`. Bytes that the checksum does not cover count as damaged. */
static int apply_checked_span(struct trace *trace, uint64_t offset, struct cursor record, struct ptbuf_error *error)
{
	struct trace_record_checksum checksum = { 0 };
	bool intact = read_checksum(record, &checksum) && checksum.size <= offset - trace->offset &&
		      checksum_fits(trace->checksum_jobs, record.next, &checksum);
	if (!intact)
		return apply_span(trace, offset + record.left, true, error);

	if (trace->header_bytes && checksum.events_crc32c && checksum.events_crc32c != trace->events_crc32c) {
		uint64_t size = trace->header_bytes;
		trace->header_bytes = 0;
		if (note_damage(trace, 0, size) < 0)
			return FAIL_NO_MEMORY(error);
	}
	return apply_span(trace, offset - checksum.size, true, error)
		       ?: apply_span(trace, offset + record.left, false, error);
}

/* Finds the next checksum record by its magic, for when record sizes cannot be trusted. `ret` is empty if none. */
static int find_checksum(struct trace *trace, uint64_t *ret_offset, struct cursor *ret, struct ptbuf_error *error)
{
	for (uint64_t offset = trace->offset;; offset += SEARCH_BYTES - CHECKSUM_START_BYTES) {
		int r = fetch(trace, offset, SEARCH_BYTES, ret, error);
		if (r < 0)
			return r;
		const uint8_t *found = checksum_find(*ret);
		if (found) {
			*ret_offset = offset + (found - ret->next);
			r = fetch(trace, *ret_offset, CHECKSUM_RECORD_BYTES, ret, error);
		}
		if (ret->overrun)
			ret->left = 0;
		if (found || ret->overrun)
			return r;
	}
}

static int warn_at_end(struct trace *trace, bool truncated)
{
	const char *path = trace->facts.path;
	bool has_cpu_rings = false;
	VEC_FOREACH(stream, &trace->streams)
		has_cpu_rings |= (*stream)->public.cpu >= 0;

	if (trace->damaged_places > MAX_DAMAGE_WARNINGS &&
	    trace_warn(trace, "%s is damaged in %s places, %s in all", path, format_count(trace->damaged_places).text,
		       format_size(trace->damaged_bytes).text) < 0)
		return -ENOMEM;
	if (truncated && trace_warn(trace, "%s %s: decoding what is there", path,
				    input_early_end(trace->input) ?: "is truncated") < 0)
		return -ENOMEM;
	if (trace->lost_sideband && trace_warn(trace, "%s lost %s: code may be missing and threads mixed up", path,
					       trace->has_pt ? "sideband records" : "samples or sideband records") < 0)
		return -ENOMEM;
	if (has_cpu_rings && !(trace->has_switches && trace->setup.has_time))
		return trace_warn(trace, "%s has no %s, so threads that shared a CPU cannot be told apart", path,
				  trace->setup.has_time ? "context-switch records" : "timestamps");
	return 0;
}

/* The offset of a second perf.data after the records of the first, as `cat` or `>>` leaves one; or 0. */
static uint64_t find_joined_trace(const struct trace *trace)
{
	static const uint64_t magic = PERF_FILE_MAGIC;
	struct cursor file = input_bytes(trace->input), rest = cursor_slice(file, trace->offset, UINT64_MAX);
	for (const uint8_t *found; rest.left && (found = memmem(rest.next, rest.left, &magic, sizeof(magic)));) {
		struct cursor header = cursor_slice(file, found - file.next, sizeof(struct perf_pipe_header));
		uint64_t size = CURSOR_READ(&header, struct perf_pipe_header).size;
		if (size == sizeof(struct perf_pipe_header) || size == sizeof(struct perf_file_header))
			return found - file.next;
		cursor_take(&rest, found + 1 - rest.next);
	}
	return 0;
}

/* Reports what follows the trace, so that it is not dropped in silence. */
static int check_rest(struct trace *trace, struct ptbuf_error *error)
{
	int r = input_need(trace->input, trace->offset + SEARCH_BYTES, error);
	if (r < 0)
		return r;
	const char *path = trace->facts.path;
	uint64_t joined = find_joined_trace(trace), end = MAX(trace->offset, trace->sections_end);
	if (joined)
		r = trace_warn(trace,
			       "%s holds another trace, which is not decoded: `tail -c +%" PRIu64 "` gives that one",
			       path, joined + 1);
	else if (trace->has_end_mark && end < input_bytes(trace->input).left)
		r = trace_warn(trace, "%s has other data from offset %" PRIu64 " on, which is not decoded", path, end);
	else
		return 0;
	trace->facts.damaged = true;
	return r < 0 ? FAIL_NO_MEMORY(error) : 0;
}

static int finish(struct trace *trace, bool truncated, struct ptbuf_error *error)
{
	int r = perf_folder_read(trace, error);
	if (r < 0)
		return r;
	trace->facts.damaged |= truncated || trace->lost_sideband;
	trace->complete = true;
	/* The record that announces PT may be the one that was damaged. */
	trace->has_pt |= trace->damaged_bytes && trace->streams.count;
	if (!trace->has_pt && !trace->samples.count && (truncated || trace->damaged_bytes))
		return FAIL(error, -EBADMSG, "%s is %s before its trace begins", trace->facts.path,
			    truncated ? "truncated" : "damaged");
	return streams_finish(trace, truncated) < 0 || warn_at_end(trace, truncated) < 0 ? FAIL_NO_MEMORY(error)
											 : check_rest(trace, error);
}

/* The last span has no checksum. It is whole up to `end`, where `rest` is a record that is cut short, or empty. */
static int read_last_span(struct trace *trace, uint64_t end, struct cursor rest, struct ptbuf_error *error)
{
	uint64_t available = MIN(input_bytes(trace->input).left, trace->limit);
	bool is_nonsense = !rest.overrun;
	bool ends_in_trace = rest.left > sizeof(struct perf_record_auxtrace) && *rest.next == PERF_RECORD_AUXTRACE;

	int r = apply_span(trace, ends_in_trace ? end + rest.left : end, false, error);
	if (r >= 0 && is_nonsense)
		r = apply_span(trace, available, true, error);
	if (r < 0)
		return r;

	bool is_ours = trace->facts.origin == TRACE_FROM_PTD;
	bool has_only_setup = trace->is_pipe_layout && trace->has_pt && !trace->kept_records;
	return finish(trace,
		      has_only_setup || (!is_nonsense && end < available) ||
			      (!trace->is_pipe_layout && available < trace->limit) ||
			      (is_ours && !trace->has_end_mark && !trace->damaged_bytes) ||
			      input_early_end(trace->input),
		      error);
}

static int read_span(struct trace *trace, struct ptbuf_error *error)
{
	struct cursor record, checksum_record = { 0 };
	struct trace_record_checksum checksum;
	uint64_t end = trace->offset, checksum_offset = 0;
	for (;; end += record.left) {
		int r = fetch_record(trace, end, &record, error);
		if (r < 0)
			return r;
		if (record.overrun || !record.left)
			break;
		if (read_checksum(record, &checksum) && checksum.size == end - trace->offset)
			return apply_checked_span(trace, end, record, error);
		if (read_checksum(record, &checksum))
			break;
	}

	bool is_clean_end = record.overrun && !record.left && trace->facts.origin != TRACE_FROM_PTD;
	int r = is_clean_end ? 0 : find_checksum(trace, &checksum_offset, &checksum_record, error);
	if (r < 0)
		return r;
	return checksum_record.left ? apply_checked_span(trace, checksum_offset, checksum_record, error)
				    : read_last_span(trace, end, record, error);
}

int perf_file_read_batch(struct trace *trace, struct ptbuf_error *error)
{
	bool may_be_live = trace->is_pipe_layout && input_is_pipe(trace->input);
	trace->round_ended = false;
	do {
		int r = read_span(trace, error);
		if (r >= 0 && trace->has_end_mark && !trace->complete)
			r = finish(trace, false, error);
		if (r < 0)
			return r;
	} while (!trace->complete && !(may_be_live && trace->round_ended && trace->facts.origin == TRACE_FROM_PTD));

	trace->facts.sampled = !trace->has_pt;
	if (!trace->has_pt && trace->events.count)
		trace->setup.has_time = trace->events.items[0].sample_type & PERF_SAMPLE_TIME;
	if (!trace->has_pt && trace->facts.origin == TRACE_FROM_PERF)
		trace->facts.source = "sample";
	if (!trace->has_pt && !trace->samples.count && trace->facts.origin == TRACE_FROM_PERF)
		return FAIL(
			error, -ENODATA,
			"%s holds no Intel PT trace and no samples: record with ptctl, or perf record -e intel_pt//u",
			trace->facts.path);
	return threads_apply_pending(trace, error);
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
		if (!sections.overrun)
			trace->sections_end =
				MAX(trace->sections_end, bytes.overrun ? UINT64_MAX : section.offset + section.size);
		if (!sections.overrun && !bytes.overrun && perf_read_feature(trace, bit, bytes) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* A hostile header could point every event at the same large list of ids, so all lists share one limit. */
static struct cursor take_ids(struct cursor file, struct perf_file_section section, uint64_t *bytes_left)
{
	struct cursor ids = cursor_slice(file, section.offset, MIN(section.size, *bytes_left));
	*bytes_left -= ids.left;
	return ids;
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
		return FAIL(error, -EBADMSG, "%s is damaged at offset 8, in its perf.data header", trace->facts.path);
	if (start.overrun || attrs.overrun || header.data.offset > file.left)
		return FAIL(error, -EBADMSG, "%s is truncated before its trace begins", trace->facts.path);

	for (uint64_t id_bytes = LIMIT_EVENT_IDS * 2 * sizeof(uint64_t); attrs.left >= header.attr_size;) {
		struct cursor attr = cursor_take(&attrs, header.attr_size - sizeof(struct perf_file_section));
		struct perf_file_section ids = CURSOR_READ(&attrs, struct perf_file_section);
		if (perf_read_attr(trace, attr, take_ids(file, ids, &id_bytes)) < 0)
			return FAIL_NO_MEMORY(error);
		trace->events_crc32c = crc32c(trace->events_crc32c, attr.next, attr.left);
		r = trace_check_limits(trace, error);
		if (r < 0)
			return r;
	}
	trace->header_bytes = header.data.offset;

	/* perf writes data.size last, so it is 0 when perf was killed. */
	trace->offset = header.data.offset;
	trace->limit = header.data.size ? header.data.offset + header.data.size : UINT64_MAX;
	return read_features(trace, &header) < 0 ? FAIL_NO_MEMORY(error) : 0;
}

/* One wrong byte in the magic is accepted, or else a damaged perf.data would be taken for raw PT bytes. */
bool perf_file_is_recognised(struct cursor start)
{
	struct perf_pipe_header header = CURSOR_READ(&start, struct perf_pipe_header);
	uint64_t wrong = header.magic ^ PERF_FILE_MAGIC;
	if (!wrong)
		return true;
	return wrong >> (__builtin_ctzll(wrong) & ~7) <= UINT8_MAX &&
	       (header.size == sizeof(struct perf_pipe_header) || header.size == sizeof(struct perf_file_header));
}

int perf_file_open(struct trace *trace, struct ptbuf_error *error)
{
	struct cursor start;
	trace->facts.origin = TRACE_FROM_PERF;
	trace->limit = UINT64_MAX;
	int r = fetch(trace, 0, sizeof(struct perf_pipe_header), &start, error);
	if (r < 0)
		return r;

	struct perf_pipe_header header = CURSOR_READ(&start, struct perf_pipe_header);
	if (header.magic != PERF_FILE_MAGIC && note_damage(trace, 0, sizeof(header.magic)) < 0)
		return FAIL_NO_MEMORY(error);
	trace->is_pipe_layout = header.size == sizeof(header);
	if (trace->is_pipe_layout)
		trace->offset = sizeof(struct perf_pipe_header);
	else
		r = read_file_header(trace, error);
	return r < 0 ? r : perf_file_read_batch(trace, error);
}
