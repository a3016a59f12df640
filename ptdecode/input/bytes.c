/* SPDX-License-Identifier: MIT */
#include "ptdecode/input/bytes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <zstd.h>

#include "base/error.h"
#include "base/units.h"
#include "ptdecode/input/limits.h"

enum {
	BUFFER_BYTES = 128 * KIB
};

struct input {
	unsigned references;
	char *name;
	const uint8_t *base;
	size_t size;
	size_t mapped;
	bool is_pipe;
	char early_end[128];

	/* The rest is used only while the input is being copied. */
	int source_fd;
	int copy_fd;
	ZSTD_DStream *decompressor;
	uint64_t compressed_size;
	bool inside_frame;
	uint8_t *buffer; /* BUFFER_BYTES as read, then BUFFER_BYTES decompressed */
};

static const uint32_t zstd_magic = ZSTD_MAGICNUMBER;

int open_regular_file(const char *path)
{
	struct stat status;
	if (stat(path, &status) < 0)
		return -errno;
	if (!S_ISREG(status.st_mode))
		return -EINVAL;
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	return fd < 0 ? -errno : fd;
}

static void stop_reading(struct input *input)
{
	closep(&input->source_fd);
	closep(&input->copy_fd);
	input->source_fd = input->copy_fd = -1;
	ZSTD_freeDStream(TAKE(input->decompressor));
	free(TAKE(input->buffer));
}

struct input *input_ref(struct input *input)
{
	input->references++;
	return input;
}

void input_unref(struct input *input)
{
	if (!input || --input->references)
		return;
	stop_reading(input);
	if (input->mapped)
		munmap((void *)input->base, input->mapped);
	free(input->name);
	free(input);
}

static int append_to_copy(struct input *input, const uint8_t *bytes, size_t size, struct ptbuf_error *error)
{
	if (size > input->mapped - input->size)
		return FAIL(error, -EFBIG, "%s is longer than %s, the limit for a pipe or a compressed file",
			    input->name, format_size(input->mapped).text);
	while (size) {
		ssize_t written = write(input->copy_fd, bytes, size);
		if (written < 0)
			return FAIL_ERRNO(error, "cannot keep a copy of %s (TMPDIR says where)", input->name);
		bytes += written;
		size -= written;
		input->size += written;
	}
	return 0;
}

static int decompress_to_copy(struct input *input, size_t size, struct ptbuf_error *error)
{
	ZSTD_inBuffer compressed = { input->buffer, size, 0 };
	ZSTD_outBuffer plain;
	do {
		plain = (ZSTD_outBuffer){ input->buffer + BUFFER_BYTES, BUFFER_BYTES, 0 };
		size_t start = compressed.pos;
		size_t result = ZSTD_decompressStream(input->decompressor, &plain, &compressed);
		if (ZSTD_isError(result)) {
			snprintf(input->early_end, sizeof(input->early_end),
				 "is damaged near offset %" PRIu64 " (zstd: %s)",
				 input->compressed_size + compressed.pos, ZSTD_getErrorName(result));
			return 0;
		}
		if (compressed.pos > start || plain.pos)
			input->inside_frame = result;
		if (exceeds_compression_ratio(input->compressed_size + size, input->size))
			return FAIL(error, -E2BIG,
				    "%s unpacks to more than %d times its size, which is the limit: if that is right, "
				    "unpack it with zstd -d",
				    input->name, LIMIT_UNPACKED_RATIO);
		int r = append_to_copy(input, plain.dst, plain.pos, error);
		if (r < 0)
			return r;
	} while (compressed.pos < compressed.size || plain.pos == plain.size);
	input->compressed_size += size;
	if (!size && input->inside_frame)
		snprintf(input->early_end, sizeof(input->early_end), "is truncated at offset %" PRIu64,
			 input->compressed_size);
	return 0;
}

/* One wrong byte is accepted, or else a damaged file would be taken for raw PT bytes. */
static bool is_zstd_magic(const void *start)
{
	size_t wrong = 0;
	for (size_t i = 0; i < sizeof(zstd_magic); i++)
		wrong += ((const uint8_t *)start)[i] != ((const uint8_t *)&zstd_magic)[i];
	return wrong <= 1;
}

static int read_once(struct input *input, struct ptbuf_error *error)
{
	bool is_first = !input->size && !input->decompressor;
	size_t size = 0;
	ssize_t got;
	do {
		got = TEMP_FAILURE_RETRY(read(input->source_fd, input->buffer + size, BUFFER_BYTES - size));
		if (got < 0)
			return FAIL_ERRNO(error, "cannot read %s", input->name);
		size += got;
	} while (got && is_first && size < sizeof(zstd_magic));

	if (is_first && size >= sizeof(zstd_magic) && is_zstd_magic(input->buffer)) {
		input->decompressor = ZSTD_createDStream();
		if (!input->decompressor)
			return FAIL_NO_MEMORY(error);
	}
	int r = input->decompressor ? decompress_to_copy(input, size, error)
				    : append_to_copy(input, input->buffer, size, error);
	if (!got || *input->early_end)
		stop_reading(input);
	return r;
}

int input_need(struct input *input, uint64_t size, struct ptbuf_error *error)
{
	while (input->size < size && input->source_fd >= 0) {
		int r = read_once(input, error);
		if (r < 0)
			return r;
	}
	return input->size >= size;
}

static int start_copy(struct input *input, struct ptbuf_error *error)
{
	/* Not /tmp, which is often memory. */
	const char *directory = getenv("TMPDIR");
	if (!directory || !*directory)
		directory = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";

	AUTO(freep) char *path = NULL;
	input->buffer = malloc(2 * BUFFER_BYTES);
	if (!input->buffer || asprintf(&path, "%s/ptdecode.XXXXXX", directory) < 0)
		return FAIL_NO_MEMORY(error);
	input->copy_fd = mkostemp(path, O_CLOEXEC);
	if (input->copy_fd < 0)
		return FAIL_ERRNO(error, "cannot keep a copy of %s in %s (set TMPDIR)", input->name, directory);
	unlink(path);

	/*
	 * The mapping reaches far past the file's end, so that the file can grow without moving in memory. Under ulimit
	 * -v it takes at most a quarter, to leave room for the decode.
	 */
	struct rlimit memory = { .rlim_cur = RLIM_INFINITY };
	getrlimit(RLIMIT_AS, &memory);
	for (size_t size = MIN(LIMIT_COPIED_BYTES, memory.rlim_cur / 4); size >= BUFFER_BYTES; size /= 2) {
		void *base = mmap(NULL, size, PROT_READ, MAP_SHARED, input->copy_fd, 0);
		if (base != MAP_FAILED) {
			input->base = base;
			input->mapped = size;
			return 0;
		}
	}
	return FAIL_ERRNO(error, "cannot map a copy of %s", input->name);
}

static int map_file(struct input *input, size_t size, struct ptbuf_error *error)
{
	void *base = mmap(NULL, size, PROT_READ, MAP_PRIVATE, input->source_fd, 0);
	if (base == MAP_FAILED)
		return FAIL_ERRNO(error, "cannot map %s", input->name);
	/* A file that is not in the page cache is then read into huge pages, which are far quicker to map. */
	madvise(base, size, MADV_HUGEPAGE);
	input->base = base;
	input->size = input->mapped = size;
	stop_reading(input);
	return 0;
}

int input_open(const char *path, struct input **ret, struct ptbuf_error *error)
{
	AUTO(input_unrefp) struct input *input = malloc(sizeof(*input));
	if (!input)
		return FAIL_NO_MEMORY(error);
	bool is_stdin = strcmp(path, "-") == 0;
	*input = (struct input){ .references = 1, .source_fd = -1, .copy_fd = -1 };
	input->name = strdup(is_stdin ? "standard input" : path);
	if (!input->name)
		return FAIL_NO_MEMORY(error);

	struct stat status;
	input->source_fd =
		is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (input->source_fd < 0 || fstat(input->source_fd, &status) < 0)
		return FAIL_ERRNO(error, "cannot open %s", input->name);
	input->is_pipe = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode);
	if (!input->is_pipe && !S_ISREG(status.st_mode))
		return FAIL(error, -EBADF, "%s is a %s, not a trace", input->name,
			    S_ISDIR(status.st_mode)    ? "directory"
			    : isatty(input->source_fd) ? "terminal"
						       : "device");

	uint32_t magic;
	bool is_plain_file = !input->is_pipe && status.st_size > 0 &&
			     pread(input->source_fd, &magic, sizeof(magic), 0) == sizeof(magic) &&
			     !is_zstd_magic(&magic);
	int r = is_plain_file ? map_file(input, status.st_size, error) : start_copy(input, error);
	if (r < 0)
		return r;
	*ret = TAKE(input);
	return 0;
}

struct cursor input_bytes(const struct input *input)
{
	return (struct cursor){ .next = input->base, .left = input->size };
}

const char *input_early_end(const struct input *input)
{
	return *input->early_end ? input->early_end : NULL;
}

bool input_is_mapped_whole(const struct input *input)
{
	return input->size == input->mapped;
}

bool input_is_pipe(const struct input *input)
{
	return input->is_pipe;
}
