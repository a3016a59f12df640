/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/elf/contents.h"

#include <errno.h>
#include <lzma.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <zstd.h>

#include "ptdecode/input/search.h"
#include "tracefile/crc32c.h"

enum {
	INSTRUCTION_BYTES = 16,
	FEW_RANGES = 16, /* these take less than two milliseconds to decompress */
	XZ_MAX_BYTES = 1 << 30,
	XZ_MAX_RATIO = 1000,
};

enum range_state {
	RANGE_COMPRESSED,
	RANGE_UNPACKING,
	RANGE_READY,
	RANGE_DAMAGED,
};

struct lazy_range {
	struct compressed_range compressed;
	_Atomic(enum range_state) state;
};

struct contents {
	uint8_t *base;
	size_t size;
	bool is_mapped;
	struct input *input;
	struct contents *shared; /* the shared file that holds the zstd frames, if `input` does not */

	struct lazy_range *ranges; /* NULL for contents that need no decompressing */
	size_t range_count;
	pthread_mutex_t lock;
	pthread_cond_t unpacked;
	ZSTD_DCtx *spare_decompressor;
	char *original; /* see contents_set_original() */
	_Atomic bool original_has_failed;
};

void contents_free(struct contents *contents)
{
	if (!contents)
		return;
	if (contents->is_mapped)
		munmap(contents->base, contents->size);
	input_unref(contents->input);
	contents_free(contents->shared);
	ZSTD_freeDCtx(contents->spare_decompressor);
	free(contents->original);
	free(contents->ranges);
	free(contents);
}

struct contents *contents_from_memory(const uint8_t *bytes, size_t size, struct input *input)
{
	struct contents *contents = malloc(sizeof(*contents));
	if (contents)
		*contents = (struct contents){ .base = (uint8_t *)bytes,
					       .size = size,
					       .input = input ? input_ref(input) : NULL,
					       .lock = PTHREAD_MUTEX_INITIALIZER,
					       .unpacked = PTHREAD_COND_INITIALIZER };
	return contents;
}

/* Writable, since libelf takes that for granted. */
static bool map_privately(struct contents *contents, int fd)
{
	int flags = MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);
	contents->base = mmap(NULL, contents->size, PROT_READ | PROT_WRITE, flags, fd, 0);
	contents->is_mapped = contents->base != MAP_FAILED;
	return contents->is_mapped;
}

int contents_open(const char *path, struct contents **ret)
{
	struct stat status;
	AUTO(closep) int fd = open_regular_file(path);
	if (fd < 0)
		return fd;
	if (fstat(fd, &status) < 0 || !status.st_size)
		return -ENODATA;
	AUTO(contents_freep) struct contents *contents = contents_from_memory(NULL, status.st_size, NULL);
	if (!contents || !map_privately(contents, fd))
		return -ENOMEM;
	*ret = TAKE(contents);
	return 0;
}

struct contents *contents_from_trace(const struct trace_embedded_file *file, struct input *input)
{
	AUTO(contents_freep) struct contents *contents = contents_from_memory(NULL, file->size, input);
	if (!contents || !map_privately(contents, -1))
		return NULL;
	contents->ranges = calloc(file->ranges.count + 1, sizeof(*contents->ranges));
	if (!contents->ranges)
		return NULL;
	VEC_FOREACH(range, &file->ranges)
		contents->ranges[contents->range_count++].compressed = *range;
	return TAKE(contents);
}

struct contents *contents_from_xz(struct cursor packed)
{
	/* The stream gives its size only at its end. Pages that are not written cost nothing. */
	size_t room = MIN(packed.left * XZ_MAX_RATIO, (size_t)XZ_MAX_BYTES), read = 0, size = 0;
	uint64_t memory_limit = XZ_MAX_BYTES;
	AUTO(contents_freep) struct contents *contents = contents_from_memory(NULL, room, NULL);
	if (!contents || !map_privately(contents, -1) ||
	    lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed.next, &read, packed.left, contents->base, &size,
				      room) != LZMA_OK ||
	    mremap(contents->base, room, size, 0) == MAP_FAILED)
		return NULL;
	contents->size = size;
	return TAKE(contents);
}

/* A shared file's name ends in its checksum. */
static bool is_intact(const char *path, struct cursor bytes)
{
	const char *suffix = strrchr(basename(path), '_');
	char *end = NULL;
	unsigned long expected = suffix ? strtoul(suffix + 1, &end, 16) : 0;
	return !end || *end || crc32c(0, bytes.next, bytes.left) == expected;
}

int contents_open_shared(const char *path, const struct trace_embedded_file *link, struct contents **ret)
{
	AUTO(contents_freep) struct contents *shared = NULL;
	struct trace_embedded_file file;
	int r = contents_open(path, &shared);
	if (r >= 0)
		r = embedded_file_parse(contents_all(shared), &file);
	if (r < 0)
		return r;

	bool matches = is_intact(path, contents_all(shared)) && file.ranges.count && file.size == link->size &&
		       memcmp(&file.build_id, &link->build_id, sizeof(file.build_id)) == 0;
	struct contents *contents = matches ? contents_from_trace(&file, NULL) : NULL;
	VEC_FREE(&file.ranges);
	if (!contents)
		return matches ? -ENOMEM : -EBADMSG;
	contents->shared = TAKE(shared);
	*ret = contents;
	return 0;
}

struct cursor contents_all(const struct contents *contents)
{
	return (struct cursor){ .next = contents->base, .left = contents->size };
}

void contents_set_original(struct contents *contents, const char *path)
{
	if (contents->range_count > FEW_RANGES && !contents->original)
		contents->original = strdup(path);
}

/* A copy and not a mapping, so that the bytes stay as they were checked. It never waits for a disk. */
static bool copy_from_original(struct contents *contents, const struct compressed_range *range)
{
	if (!contents->original || contents->original_has_failed || !range->crc32c)
		return false;
	AUTO(closep) int fd = open_regular_file(contents->original);
	struct iovec place = { contents->base + range->offset, range->size };
	struct stat status;
	bool is_alike = fd >= 0 && fstat(fd, &status) == 0 && (size_t)status.st_size == contents->size;
	ssize_t size = is_alike ? preadv2(fd, &place, 1, (off_t)range->offset, RWF_NOWAIT) : -1;
	/* A range that is not in the page cache says nothing of the others. */
	bool would_wait = is_alike && (size < 0 ? errno == EAGAIN : size < (ssize_t)range->size);
	if (size == (ssize_t)range->size && crc32c(0, place.iov_base, range->size) == range->crc32c)
		return true;
	memset(place.iov_base, 0, range->size);
	if (!would_wait)
		contents->original_has_failed = true;
	return false;
}

static bool unpack(struct contents *contents, const struct compressed_range *range, ZSTD_DCtx *decompressor)
{
	/* One system call is cheaper than a page fault for each page. */
	size_t lead = range->offset % PAGE_SIZE;
	madvise(contents->base + range->offset - lead, lead + range->size, MADV_POPULATE_WRITE);
	return copy_from_original(contents, range) ||
	       ZSTD_decompressDCtx(decompressor, contents->base + range->offset, range->size, range->frame,
				   range->frame_size) == range->size;
}

/* Call it with the lock held. It lets go of that while it works, so that other threads can unpack other ranges. */
static void claim_and_unpack(struct contents *contents, struct lazy_range *range)
{
	ZSTD_DCtx *decompressor = TAKE(contents->spare_decompressor) ?: ZSTD_createDCtx();
	if (!decompressor)
		return;
	range->state = RANGE_UNPACKING;
	pthread_mutex_unlock(&contents->lock);
	bool is_intact = unpack(contents, &range->compressed, decompressor);
	pthread_mutex_lock(&contents->lock);
	range->state = is_intact ? RANGE_READY : RANGE_DAMAGED;
	ZSTD_freeDCtx(TAKE_AND_SET(contents->spare_decompressor, decompressor));
	pthread_cond_broadcast(&contents->unpacked);
}

static bool decompress(struct contents *contents, struct lazy_range *range)
{
	/* Acquire, so that RANGE_READY brings the bytes with it. */
	if (LIKELY(atomic_load_explicit(&range->state, memory_order_acquire) == RANGE_READY))
		return true;

	pthread_mutex_lock(&contents->lock);
	if (range->state == RANGE_COMPRESSED)
		claim_and_unpack(contents, range);
	while (range->state == RANGE_UNPACKING)
		pthread_cond_wait(&contents->unpacked, &contents->lock);
	pthread_mutex_unlock(&contents->lock);
	return range->state == RANGE_READY;
}

/*
 * Decompresses from `offset`, which is inside the file, to `end` or the first hole. Returns where readable bytes end.
 */
static uint64_t decompress_up_to(struct contents *contents, uint64_t offset, uint64_t end)
{
	if (!contents->ranges)
		return contents->size;
	size_t index = COUNT_UP_TO(contents->ranges, contents->range_count, compressed.offset, offset);
	for (index -= index > 0; index < contents->range_count && offset < end; index++) {
		struct lazy_range *range = &contents->ranges[index];
		if (offset - range->compressed.offset >= range->compressed.size || !decompress(contents, range))
			break;
		offset = range->compressed.offset + range->compressed.size;
	}
	return offset;
}

const uint8_t *contents_get(struct contents *contents, uint64_t offset, uint64_t size)
{
	struct cursor part = cursor_slice(contents_all(contents), offset, size);
	if (part.overrun)
		return NULL;
	if (decompress_up_to(contents, offset, offset + size) >= offset + size)
		return part.next;

	for (size_t i = COUNT_UP_TO(contents->ranges, contents->range_count, compressed.offset, offset);
	     i < contents->range_count && contents->ranges[i].compressed.offset < offset + size; i++)
		decompress(contents, &contents->ranges[i]);
	return NULL;
}

size_t contents_get_code(struct contents *contents, uint64_t offset, const uint8_t **ret_bytes)
{
	if (offset >= contents->size)
		return 0;
	*ret_bytes = contents->base + offset;
	return decompress_up_to(contents, offset, offset + INSTRUCTION_BYTES) - offset;
}

static int write_range(const struct contents *contents, int fd, uint64_t offset, uint64_t size)
{
	while (size) {
		ssize_t written = pwrite(fd, contents->base + offset, size, offset);
		if (written < 0)
			return -errno;
		offset += written;
		size -= written;
	}
	return 0;
}

bool contents_part(const struct contents *contents, size_t index, struct file_range *ret)
{
	if (index >= (contents->ranges ? contents->range_count : 1))
		return false;
	const struct compressed_range *range = contents->ranges ? &contents->ranges[index].compressed : NULL;
	*ret = range ? (struct file_range){ range->offset, range->offset + range->size }
		     : (struct file_range){ 0, contents->size };
	return true;
}

int contents_write(struct contents *contents, int fd)
{
	int r = 0;
	struct file_range part;
	for (size_t i = 0; r >= 0 && contents_part(contents, i, &part); i++) {
		uint64_t size = part.to - part.from;
		r = contents_get(contents, part.from, size) ? write_range(contents, fd, part.from, size) : -EBADMSG;
	}
	return r < 0 ? r : ftruncate(fd, contents->size) < 0 ? -errno : 0;
}
