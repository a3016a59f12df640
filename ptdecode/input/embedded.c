/* SPDX-License-Identifier: MIT */
/* The files embedded in a trace, and which of them a mapping refers to. Their bytes stay compressed in the input. */
#include <errno.h>

#include "ptdecode/input/reader.h"
#include "ptdecode/input/search.h"
#include "tracefile/crc32c.h"

static struct file_name *find_name(const struct trace *trace, const char *path)
{
	struct file_name *name;
	HASH_FIND_STR(trace->names, path, name);
	return name;
}

struct file_name *embedded_file_name(struct trace *trace, const char *path)
{
	struct file_name *name = find_name(trace, path);
	if (name)
		return name;
	name = trace_own(trace, calloc(1, sizeof(*name)));
	if (!name || !(name->path = trace_own(trace, strdup(path))))
		return NULL;
	HASH_ADD_KEYPTR(hh, trace->names, name->path, strlen(name->path), name);
	return name->hh.tbl ? name : NULL;
}

static struct trace_embedded_file read_image(struct cursor body)
{
	struct trace_record_image image = CURSOR_READ(&body, struct trace_record_image);
	struct trace_embedded_file file = { .id = image.image_id,
					    .size = MIN(image.file_size, LIMIT_EMBEDDED_FILE_BYTES),
					    .flags = image.flags,
					    .build_id.size = MIN(image.build_id_size, TRACE_BUILD_ID_MAX) };
	memcpy(file.build_id.bytes, image.build_id, file.build_id.size);
	return file;
}

/* Skips a range that is another file's, out of order or out of bounds: its code is then missing. */
static int add_range(struct trace_embedded_file *file, struct cursor body, struct cursor tail)
{
	struct trace_record_image_range range = CURSOR_READ(&body, struct trace_record_image_range);
	uint64_t floor = file->ranges.count ? VEC_LAST(&file->ranges)->offset + VEC_LAST(&file->ranges)->size : 0;
	if (range.image_id != file->id || range.file_offset < floor || range.file_offset > file->size || !range.size ||
	    range.size > MIN(file->size - range.file_offset, TRACE_RANGE_MAX))
		return 0;
	file->fingerprint = crc32c(file->fingerprint, tail.next, tail.left);
	struct compressed_range piece = { range.file_offset, range.size, tail.next, tail.left, range.crc32c };
	return VEC_PUSH(&file->ranges, piece) ? 0 : -ENOMEM;
}

int embedded_file_parse(struct cursor bytes, struct trace_embedded_file *ret)
{
	struct trace_embedded_file file = { 0 };
	for (;;) {
		struct cursor peek = bytes, body, tail;
		uint16_t size = CURSOR_READ(&peek, struct perf_event_header).size;
		unsigned kind = private_record_split(cursor_take(&bytes, size), &body, &tail);
		if (!kind)
			break;
		if (kind == TRACE_RECORD_IMAGE && !file.size)
			file = read_image(body);
		if (kind == TRACE_RECORD_IMAGE_RANGE && add_range(&file, body, tail) < 0) {
			VEC_FREE(&file.ranges);
			return -ENOMEM;
		}
	}
	*ret = file;
	return 0;
}

/* Whether the current record was added by --pack, which alone writes ahead of the recording's first record. */
static bool is_packed(const struct trace *trace)
{
	return !trace->recording_began;
}

static int read_name(struct trace *trace, struct cursor body, struct cursor tail)
{
	struct trace_record_image_name record = CURSOR_READ(&body, struct trace_record_image_name);
	int file = id_table_find(trace->file_ids, record.image_id);
	if (file < 0)
		return 0;
	struct file_name *name = embedded_file_name(trace, cursor_text(&tail));
	if (!name)
		return -ENOMEM;
	struct embedded_copy copy = { .order = ++trace->embedded_names, .inode = record.inode, .file = file };
	return VEC_PUSH(is_packed(trace) ? &name->packed : &name->recorded, copy) ? 0 : -ENOMEM;
}

static int read_placement(struct trace *trace, struct cursor body, struct cursor tail)
{
	struct trace_record_placement record = CURSOR_READ(&body, struct trace_record_placement);
	struct code_change change = { .kind = CODE_PLACED,
				      .pid = -1,
				      .start = record.address,
				      .size = record.size,
				      .file_offset = record.file_offset,
				      .inode = record.inode,
				      .path = cursor_text(&tail) };
	return record.size && record.size <= UINT64_MAX - record.address ? threads_queue_code(trace, -1, &change) : 0;
}

int embedded_read_record(struct trace *trace, unsigned kind, struct cursor body, struct cursor tail)
{
	if (kind == TRACE_RECORD_IMAGE_NAME)
		return read_name(trace, body, tail);
	if (kind == TRACE_RECORD_PLACEMENT)
		return read_placement(trace, body, tail);
	if (kind == TRACE_RECORD_IMAGE_RANGE)
		return trace->files.count ? add_range(VEC_LAST(&trace->files), body, tail) : 0;

	struct trace_embedded_file file = read_image(body);
	file.link = kind == TRACE_RECORD_IMAGE_LINK ? cursor_text(&tail) : NULL;
	if (!VEC_PUSH(&trace->files, file))
		return -ENOMEM;
	return id_table_set(trace, &trace->file_ids, file.id, trace->files.count - 1);
}

void embedded_free(struct trace *trace)
{
	for (struct file_name *name = trace->names; name; name = name->hh.next) {
		VEC_FREE(&name->recorded);
		VEC_FREE(&name->packed);
	}
	HASH_CLEAR(hh, trace->names);
	HASH_CLEAR(hh, trace->file_ids);
	VEC_FOREACH(file, &trace->files)
		VEC_FREE(&file->ranges);
	VEC_FREE(&trace->files);
}

static bool matches_inode(const struct embedded_copy *copy, uint64_t inode)
{
	return !copy->inode || copy->inode == inode;
}

/*
 * The copy that the recorder made of a mapped file. A rebuilt program often gets its old inode again, so several may
 * match: take the last that was written before the mapping's record, or else the first after it.
 */
static const struct trace_embedded_file *recorded_copy(const struct trace *trace, const struct file_name *name,
						       const struct code_change *change)
{
	const struct embedded_copy *copies = name->recorded.items;
	size_t before = COUNT_UP_TO(copies, name->recorded.count, order, change->names_before);
	for (size_t i = 0; i < name->recorded.count; i++) {
		const struct embedded_copy *copy = &copies[i < before ? before - 1 - i : i];
		if (matches_inode(copy, change->inode))
			return &trace->files.items[copy->file];
	}
	return NULL;
}

const struct trace_embedded_file *trace_embedded_file(const struct trace *trace, const struct code_change *change)
{
	const struct file_name *name = find_name(trace, change->path);
	if (!name || !trace->files.items)
		return NULL;
	const struct trace_embedded_file *recorded = recorded_copy(trace, name, change);
	if (recorded && recorded->flags & TRACE_IMAGE_OVERWRITTEN && name->recorded.count > 1)
		return recorded;
	const struct build_id *id = recorded ? &recorded->build_id : &change->build_id;
	VEC_FOREACH(copy, &name->packed) {
		const struct trace_embedded_file *packed = &trace->files.items[copy->file];
		bool is_same = id->size ? build_id_matches(id, &packed->build_id)
					: !recorded || name->recorded.count == 1 || recorded->size == packed->size;
		if (matches_inode(copy, change->inode) && is_same)
			return packed;
	}
	return recorded;
}

const struct build_id *trace_build_id(const struct trace *trace, const char *path)
{
	bool is_kernel = strncmp(path, KERNEL_MAPPING, strlen(KERNEL_MAPPING)) == 0;
	const struct file_name *name = find_name(trace, is_kernel ? KERNEL_MAPPING : path);
	return name && name->build_id.size ? &name->build_id : NULL;
}

size_t trace_embedded_count(const struct trace *trace)
{
	return trace->files.count;
}

const struct trace_embedded_file *trace_embedded_at(const struct trace *trace, size_t index)
{
	return &trace->files.items[index];
}

bool build_id_matches(const struct build_id *a, const struct build_id *b)
{
	bool is_perfs = a->size == PERF_BUILD_ID_BYTES || b->size == PERF_BUILD_ID_BYTES;
	return a->size && b->size && memcmp(a->bytes, b->bytes, is_perfs ? PERF_BUILD_ID_BYTES : sizeof(a->bytes)) == 0;
}
