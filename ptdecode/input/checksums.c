/* SPDX-License-Identifier: MIT */
#include "ptdecode/input/checksums.h"

#include "base/cleanup.h"
#include "base/macro.h"
#include "base/thread.h"
#include "base/vec.h"
#include "ptdecode/input/search.h"
#include "tracefile/crc32c.h"

enum {
	MIN_PART_BYTES = 2 * MIB,
	MAX_SEARCH_BYTES = 16 * MIB, /* perf's own files have no checksums to find */
	LAST_SEARCH_BYTES = 64 * KIB,
};

struct checked_span {
	uint64_t end; /* in the file: where its checksum record is */
	uint64_t size;
	uint32_t crc32c; /* of its bytes, whatever the record says */
};

struct checked_part {
	struct cursor file;
	uint64_t start;
	uint64_t end;
	VEC(struct checked_span) spans; /* those that end in it, ascending */
	pthread_t thread;
	bool is_running;
};

struct checksum_jobs {
	const uint8_t *file;
	uint64_t part_bytes;
	size_t count;
	struct checked_part parts[]; /* the first is the reader's own, and stays empty */
};

const uint8_t *checksum_find(struct cursor bytes)
{
	static const struct trace_record start = { .header = { PERF_RECORD_HEADER_EVENT_TYPE, 0,
							       CHECKSUM_RECORD_BYTES },
						   .magic = TRACE_RECORD_MAGIC,
						   .kind = TRACE_RECORD_CHECKSUM };
	return bytes.left ? memmem(bytes.next, bytes.left, &start, CHECKSUM_START_BYTES) : NULL;
}

/* Each checksum record has the size of its span, and so leads to the one before. */
static void list_spans(struct checked_part *part, uint64_t last)
{
	for (uint64_t offset = last; offset >= part->start;) {
		struct cursor record = cursor_slice(part->file, offset, CHECKSUM_RECORD_BYTES);
		if (!checksum_find(cursor_take(&record, sizeof(struct trace_record))))
			break;
		uint64_t size = CURSOR_READ(&record, struct trace_record_checksum).size;
		if (record.overrun || size > offset - CHECKSUM_RECORD_BYTES ||
		    (offset < part->end && !VEC_PUSH(&part->spans, (struct checked_span){ offset, size, 0 })))
			break;
		offset -= size + CHECKSUM_RECORD_BYTES;
	}

	struct checked_span *spans = part->spans.items;
	for (size_t low = 0, high = part->spans.count; low + 1 < high; low++, high--)
		spans[low] = TAKE_AND_SET(spans[high - 1], spans[low]);
}

static void *check_part(void *argument)
{
	struct checked_part *part = argument;
	uint64_t from = MIN(part->end, part->file.left - LAST_SEARCH_BYTES);
	const uint8_t *last = checksum_find(cursor_slice(part->file, from, MAX_SEARCH_BYTES));
	if (last)
		list_spans(part, (uint64_t)(last - part->file.next));
	VEC_FOREACH(span, &part->spans)
		span->crc32c = crc32c(0, part->file.next + span->end - span->size, span->size);
	return NULL;
}

struct checksum_jobs *checksum_jobs_start(struct cursor file, unsigned jobs)
{
	size_t count = MIN(jobs, file.left / MIN_PART_BYTES);
	struct checksum_jobs *all = count > 1 ? calloc(1, sizeof(*all) + count * sizeof(*all->parts)) : NULL;
	if (!all)
		return NULL;
	*all = (struct checksum_jobs){ .file = file.next, .part_bytes = file.left / count + 1, .count = count };
	for (size_t i = 1; i < count; i++) {
		struct checked_part *part = &all->parts[i];
		*part = (struct checked_part){ .file = file,
					       .start = i * all->part_bytes,
					       .end = (i + 1) * all->part_bytes };
		part->is_running = thread_start_on_other_cpu(&part->thread, check_part, part);
	}
	return all;
}

static void wait_for(struct checked_part *part)
{
	if (TAKE_AND_SET(part->is_running, false))
		pthread_join(part->thread, NULL);
}

void checksum_jobs_free(struct checksum_jobs *jobs)
{
	for (size_t i = 0; jobs && i < jobs->count; i++) {
		wait_for(&jobs->parts[i]);
		VEC_FREE(&jobs->parts[i].spans);
	}
	free(jobs);
}

bool checksum_fits(struct checksum_jobs *jobs, const uint8_t *record, const struct trace_record_checksum *checksum)
{
	if (jobs) {
		uint64_t offset = (uint64_t)(record - jobs->file);
		struct checked_part *part = &jobs->parts[offset / jobs->part_bytes];
		wait_for(part);
		size_t up_to = COUNT_UP_TO(part->spans.items, part->spans.count, end, offset);
		const struct checked_span *span = up_to ? &part->spans.items[up_to - 1] : NULL;
		if (span && span->end == offset && span->size == checksum->size)
			return span->crc32c == checksum->crc32c;
	}
	return crc32c(0, record - checksum->size, checksum->size) == checksum->crc32c;
}
