/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <string.h>

#include "base/macro.h"
#include "tracefile/writer.h"

/* Appends a zeroed record of `size` bytes. */
static int add_blank(struct trace_records *records, size_t size, uint8_t **ret)
{
	if (size > TRACE_RECORD_MAX)
		return -E2BIG;
	if (!VEC_RESERVE(&records->bytes, size))
		return -ENOMEM;
	*ret = memset(records->bytes.items + records->bytes.count, 0, size);
	records->bytes.count += size;
	return 0;
}

int trace_records_add(struct trace_records *records, const struct perf_event_header *record)
{
	uint8_t *bytes;
	int r = add_blank(records, record->size, &bytes);
	if (r < 0)
		return r;
	memcpy(bytes, record, record->size);
	return 0;
}

int trace_records_add_private(struct trace_records *records, enum trace_record_kind kind, const void *body,
			      size_t body_size, const void *tail, size_t tail_size)
{
	size_t size = sizeof(struct trace_record) + body_size + ALIGN_UP(tail_size, 8);
	uint8_t *bytes;
	int r = add_blank(records, size, &bytes);
	if (r < 0)
		return r;

	*(struct trace_record *)bytes = (struct trace_record){
		.header = { .type = PERF_RECORD_HEADER_EVENT_TYPE, .size = size },
		.magic = TRACE_RECORD_MAGIC,
		.kind = kind,
		.body_size = body_size,
		.tail_size = tail_size,
	};
	if (body_size)
		memcpy(bytes + sizeof(struct trace_record), body, body_size);
	if (tail_size)
		memcpy(bytes + sizeof(struct trace_record) + body_size, tail, tail_size);
	return 0;
}

int trace_records_add_sideband(struct trace_records *records, const void *body, size_t body_size, const char *name,
			       const struct trace_sample_id *id)
{
	size_t name_size = name ? strlen(name) + 1 : 0;
	size_t size = body_size + ALIGN_UP(name_size, 8) + sizeof(*id);
	uint8_t *bytes;
	int r = add_blank(records, size, &bytes);
	if (r < 0)
		return r;

	memcpy(bytes, body, body_size);
	((struct perf_event_header *)bytes)->size = size;
	if (name)
		memcpy(bytes + body_size, name, name_size);
	memcpy(bytes + size - sizeof(*id), id, sizeof(*id));
	return 0;
}
