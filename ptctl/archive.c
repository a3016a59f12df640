/* SPDX-License-Identifier: MIT */
#include "ptctl/archive.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zstd.h>

#include "base/error.h"
#include "ptctl/output.h"
#include "tracefile/crc32c.h"
#include "tracefile/writer.h"

struct file_contents {
	const uint8_t *bytes;
	size_t size;
};

/* Where the records of a trace that we wrote ourselves are being copied to. */
struct image_sharing {
	const char *path;
	int folder_length;
	struct trace_writer *writer;
	struct trace_records image; /* the IMAGE and its ranges so far */
};

static void unmap_file(struct file_contents *file)
{
	if (file->bytes)
		munmap((void *)file->bytes, file->size);
}

static int map_file(const char *path, struct file_contents *ret, struct ptbuf_error *error)
{
	struct stat status;
	AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0 || fstat(fd, &status) < 0)
		return FAIL_ERRNO(error, "cannot open %s", path);
	if (!S_ISREG(status.st_mode))
		return FAIL(error, -EINVAL, "%s is not a regular file, so it cannot be compressed or share files",
			    path);
	void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (bytes == MAP_FAILED)
		return FAIL_ERRNO(error, "cannot read %s", path);
	*ret = (struct file_contents){ bytes, status.st_size };
	return 0;
}

static int store_image(const struct image_sharing *sharing, const char *name, struct ptbuf_error *error)
{
	const uint8_t *bytes = sharing->image.bytes.items;
	size_t size = sharing->image.bytes.count;
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%.*s" SHARED_IMAGES_FOLDER, sharing->folder_length, sharing->path);
	if (mkdir(path, ACCESSPERMS) < 0 && errno != EEXIST)
		return FAIL_ERRNO(error, "cannot make %s", path);
	snprintf(path, sizeof(path), "%.*s%s", sharing->folder_length, sharing->path, name);

	AUTO(unmap_file) struct file_contents stored = {};
	if (map_file(path, &stored, NULL) == 0 && stored.size == size && memcmp(stored.bytes, bytes, size) == 0)
		return 0;
	AUTO(output_close) struct output output = NO_OUTPUT;
	int r = output_open(&output, path, error);
	if (r >= 0)
		r = output_write(&output, bytes, size, error);
	return r < 0 ? r : output_commit(&output, error);
}

/* Writes a link in place of the image that has been gathered, which is named after its contents. */
static int share_image(struct image_sharing *sharing, struct ptbuf_error *error)
{
	uint8_t *bytes = sharing->image.bytes.items;
	size_t size = sharing->image.bytes.count;
	if (!size)
		return 0;
	if (((struct perf_event_header *)bytes)->size == size) /* only a build id */
		return trace_writer_records(sharing->writer, bytes, TAKE_AND_SET(sharing->image.bytes.count, 0), error);

	struct trace_record_image image = *(struct trace_record_image *)(bytes + sizeof(struct trace_record));
	/* Both kinds of record start with the id, which differs from trace to trace. */
	for (size_t at = 0; at < size; at += ((struct perf_event_header *)(bytes + at))->size)
		memset(bytes + at + sizeof(struct trace_record), 0, sizeof(image.image_id));
	char name[NAME_MAX];
	char *end = stpcpy(name, SHARED_IMAGES_FOLDER "/");
	for (size_t i = 0; i < MIN(image.build_id_size, sizeof(image.build_id)); i++)
		end += sprintf(end, "%02x", image.build_id[i]);
	sprintf(end, "_%zx_%08" PRIx32, size, crc32c(0, bytes, size));
	int r = store_image(sharing, name, error);
	if (r < 0)
		return r;

	AUTO(trace_records_free) struct trace_records link = {};
	sharing->image.bytes.count = 0;
	if (trace_records_add_private(&link, TRACE_RECORD_IMAGE_LINK, &image, sizeof(image), name, strlen(name) + 1) <
	    0)
		return FAIL_NO_MEMORY(error);
	return trace_writer_records(sharing->writer, link.bytes.items, link.bytes.count, error);
}

static int copy_piece(struct image_sharing *sharing, const struct perf_record_auxtrace *record,
		      struct ptbuf_error *error)
{
	struct trace_piece piece = {
		.ring = record->idx,
		.tid = record->tid,
		.cpu = record->cpu,
		.position = record->offset,
		.reference_tsc = record->reference,
		.parts = { { (void *)(record + 1), record->size - record->padding } },
	};
	return trace_writer_piece(sharing->writer, &piece, error);
}

static int private_kind(const struct perf_event_header *header)
{
	const struct trace_record *record = (const struct trace_record *)header;
	bool is_ours = header->type == PERF_RECORD_HEADER_EVENT_TYPE && header->size >= sizeof(*record);
	return is_ours ? record->kind : 0;
}

static int copy_record(struct image_sharing *sharing, const struct perf_event_header *header, struct ptbuf_error *error)
{
	int kind = private_kind(header);
	if (kind == TRACE_RECORD_CHECKSUM || header->type == PERF_RECORD_ID_INDEX ||
	    header->type == PERF_RECORD_AUXTRACE_INFO) /* the writer makes these itself */
		return 0;
	int r = kind == TRACE_RECORD_IMAGE_RANGE ? 0 : share_image(sharing, error);
	if (r < 0 || kind == TRACE_RECORD_END)
		return r;
	if (kind == TRACE_RECORD_IMAGE || (kind == TRACE_RECORD_IMAGE_RANGE && sharing->image.bytes.count))
		return trace_records_add(&sharing->image, header) < 0 ? FAIL_NO_MEMORY(error) : 0;
	if (header->type == PERF_RECORD_AUXTRACE)
		return copy_piece(sharing, (const struct perf_record_auxtrace *)header, error);
	return trace_writer_records(sharing->writer, header, header->size, error);
}

/* With the trace bytes that follow it. 0 when it does not fit in `left` bytes, or is too short for its kind. */
static size_t record_size(const struct perf_event_header *header, size_t left)
{
	if (left < sizeof(*header) || header->size < sizeof(*header) || header->size > left || header->size % 8)
		return 0;
	int kind = private_kind(header);
	size_t body = kind == TRACE_RECORD_IMAGE ? sizeof(struct trace_record_image)
						 : offsetof(struct trace_record_image_range, crc32c);
	if ((kind == TRACE_RECORD_IMAGE || kind == TRACE_RECORD_IMAGE_RANGE) &&
	    header->size < sizeof(struct trace_record) + body)
		return 0;
	if (header->type != PERF_RECORD_AUXTRACE)
		return header->size;
	const struct perf_record_auxtrace *piece = (const struct perf_record_auxtrace *)header;
	bool fits = header->size == sizeof(*piece) && piece->size <= left - header->size && piece->size % 8 == 0 &&
		    piece->padding <= piece->size;
	return fits ? header->size + piece->size : 0;
}

static bool lies_within(struct perf_file_section section, size_t size)
{
	return section.offset % 8 == 0 && section.offset <= size && section.size <= size - section.offset;
}

/* The part of the set-up that trace_writer_open() put into the first records. */
static bool read_leading_records(const uint8_t *bytes, size_t left, struct trace_setup *setup)
{
	for (size_t size; (size = record_size((const void *)bytes, left)); bytes += size, left -= size) {
		uint32_t type = ((const struct perf_event_header *)bytes)->type;
		if (type == PERF_RECORD_ID_INDEX) {
			setup->sampled_cpus = size / sizeof(struct perf_id_index_entry);
		} else if (type == PERF_RECORD_AUXTRACE_INFO &&
			   size == sizeof(struct perf_record_auxtrace_info) + sizeof(setup->pt_info)) {
			setup->has_pt = true;
			memcpy(setup->pt_info, bytes + sizeof(struct perf_record_auxtrace_info),
			       sizeof(setup->pt_info));
		} else {
			return type != PERF_RECORD_AUXTRACE_INFO && setup->sampled_cpus <= CPU_SETSIZE;
		}
	}
	return false;
}

static bool read_setup(const struct file_contents *trace, struct trace_setup *ret)
{
	const struct perf_file_header *header = (const struct perf_file_header *)trace->bytes;
	const size_t attr_size = sizeof(struct perf_event_attr) + sizeof(struct perf_file_section);
	if (!header || trace->size < sizeof(*header) || header->magic != PERF_FILE_MAGIC ||
	    header->size != sizeof(*header) || header->attr_size != attr_size ||
	    header->attrs.size > TRACE_MAX_EVENTS * attr_size || !lies_within(header->attrs, trace->size) ||
	    !lies_within(header->data, trace->size))
		return false;
	*ret = (struct trace_setup){ .event_count = header->attrs.size / attr_size };
	for (size_t i = 0; i < ret->event_count; i++)
		memcpy(&ret->events[i], trace->bytes + header->attrs.offset + i * attr_size, sizeof(ret->events[i]));
	return read_leading_records(trace->bytes + header->data.offset, header->data.size, ret);
}

static int copy_records(struct image_sharing *sharing, const struct file_contents *trace, struct ptbuf_error *error)
{
	struct perf_file_section data = ((const struct perf_file_header *)trace->bytes)->data;
	for (size_t at = 0, size; at < data.size; at += size) {
		const struct perf_event_header *header = (const void *)(trace->bytes + data.offset + at);
		size = record_size(header, data.size - at);
		if (!size)
			break;
		int r = copy_record(sharing, header, error);
		if (r < 0)
			return r;
		if (private_kind(header) == TRACE_RECORD_END)
			return trace_writer_finish(sharing->writer, error);
	}
	return FAIL(error, -EBADMSG, "%s is not a whole trace, so it keeps its embedded files", sharing->path);
}

static int write_shared(const char *path, const struct file_contents *trace, const struct output *out,
			struct ptbuf_error *error)
{
	struct trace_setup setup;
	if (!read_setup(trace, &setup))
		return FAIL(error, -EBADMSG, "%s is not a trace file that this ptctl can rewrite", path);
	AUTO(trace_writer_freep) struct trace_writer *writer = NULL;
	int r = trace_writer_open(out->fd, TRACE_LAYOUT_FILE, &setup, &writer, error);
	if (r < 0)
		return r;
	struct image_sharing sharing = { path, basename(path) - path, writer, {} };
	r = copy_records(&sharing, trace, error);
	trace_records_free(&sharing.image);
	return r;
}

DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

static int write_compressed(const char *path, const struct file_contents *trace, const struct output *out,
			    struct ptbuf_error *error)
{
	AUTO(ZSTD_freeCCtxp) ZSTD_CCtx *packer = ZSTD_createCCtx();
	AUTO(freep) void *buffer = malloc(ZSTD_CStreamOutSize());
	if (!packer || !buffer)
		return FAIL_NO_MEMORY(error);
	ZSTD_inBuffer plain = { trace->bytes, trace->size, 0 };
	for (size_t left = 1; left;) {
		ZSTD_outBuffer packed = { buffer, ZSTD_CStreamOutSize(), 0 };
		left = ZSTD_compressStream2(packer, &packed, &plain, ZSTD_e_end);
		if (ZSTD_isError(left))
			return FAIL(error, -EIO, "cannot compress %s: %s", path, ZSTD_getErrorName(left));
		int r = output_write(out, buffer, packed.pos, error);
		if (r < 0)
			return r;
	}
	return 0;
}

static int rewrite(const char *path, typeof(write_shared) *write_anew, struct ptbuf_error *error)
{
	AUTO(unmap_file) struct file_contents trace = {};
	AUTO(output_close) struct output output = NO_OUTPUT;
	int r = map_file(path, &trace, error);
	if (r < 0)
		return r;
	r = output_open(&output, path, error);
	if (r >= 0)
		r = write_anew(path, &trace, &output, error);
	return r < 0 ? r : output_commit(&output, error);
}

int archive_trace(const char *path, bool share_images, bool compress, struct ptbuf_error *error)
{
	if (!share_images && !compress)
		return 0;
	/* The shared files go beside the trace itself, not beside a link to it. */
	AUTO(freep) char *file = realpath(path, NULL);
	if (!file)
		return FAIL_ERRNO(error, "cannot find %s", path);
	int r = share_images ? rewrite(file, write_shared, error) : 0;
	return r >= 0 && compress ? rewrite(file, write_compressed, error) : r;
}
