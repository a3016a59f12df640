/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/writer.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "base/cleanup.h"

enum {
	BUFFER_SIZE = 2 * WRITER_MAX_RESERVE, /* small enough to stay in the second-level cache */
	NS_DIGITS = 9,
};

int writer_open(struct writer *writer, const char *path, uint64_t last_lines, struct ptbuf_error *error)
{
	AUTO(freep) char *buffer = malloc(BUFFER_SIZE + COPY_WIDTH);
	if (!buffer)
		return FAIL_NO_MEMORY(error);

	int fd = STDOUT_FILENO;
	bool created = path && access(path, F_OK) < 0;
	if (path) {
		fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
		if (fd < 0)
			return FAIL_ERRNO(error, "cannot write %s", path);
	}
	*writer = (struct writer){ .fd = fd, .path = path, .created = created, .last_lines = last_lines };
	writer->next = writer->buffer = TAKE(buffer);
	writer->end = writer->buffer + BUFFER_SIZE;
	return 0;
}

static int empty_file(int fd)
{
	struct stat status;
	return fstat(fd, &status) < 0 || (S_ISREG(status.st_mode) && ftruncate(fd, 0) < 0) ? -errno : 0;
}

static void write_buffer(struct writer *writer)
{
	if (!writer->started && writer->path && !writer->failure)
		writer->failure = empty_file(writer->fd);
	writer->started = true;

	for (const char *next = writer->buffer; next < writer->next && !writer->failure;) {
		ssize_t written = write(writer->fd, next, (size_t)(writer->next - next));
		if (written >= 0)
			next += written;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){ .fd = writer->fd, .events = POLLOUT }, 1, -1);
		else if (errno != EINTR)
			writer->failure = -errno;
	}
	writer->next = writer->buffer;
}

/* Keeps the last whole lines and any unfinished one. */
static void drop_old_lines(struct writer *writer)
{
	char *newline = writer->next;
	for (uint64_t kept = 0; kept <= writer->last_lines; kept++) {
		newline = memrchr(writer->buffer, '\n', (size_t)(newline - writer->buffer));
		if (!newline)
			return;
	}
	size_t size = (size_t)(writer->next - newline) - 1;
	memmove(writer->buffer, newline + 1, size);
	writer->next = writer->buffer + size;
}

/* With --last, the kept lines stay in the buffer, which doubles whenever they fill half of it. */
static void keep_half_free(struct writer *writer)
{
	size_t used = (size_t)(writer->next - writer->buffer);
	size_t size = (size_t)(writer->end - writer->buffer);
	if (used <= size / 2)
		return;

	char *buffer = realloc(writer->buffer, 2 * size + COPY_WIDTH);
	if (!buffer) {
		writer->failure = -ENOMEM;
		writer->next = writer->buffer;
		return;
	}
	writer->buffer = buffer;
	writer->next = buffer + used;
	writer->end = buffer + 2 * size;
}

void writer_make_room(struct writer *writer)
{
	if (writer->last_lines) {
		drop_old_lines(writer);
		keep_half_free(writer);
	} else {
		write_buffer(writer);
	}
}

int writer_flush(struct writer *writer)
{
	if (!writer->last_lines && writer->next > writer->buffer)
		write_buffer(writer);

	struct pollfd reader = { .fd = writer->fd };
	if (!writer->failure && poll(&reader, 1, 0) > 0 && (reader.revents & POLLERR))
		writer->failure = -EPIPE;
	return writer->failure;
}

int writer_close(struct writer *writer, bool keep)
{
	if (!writer->buffer)
		return 0;

	if (writer->last_lines)
		drop_old_lines(writer);
	if (keep || writer->started || !writer->path)
		write_buffer(writer);
	else if (writer->created)
		unlink(writer->path);

	if (writer->path && close(writer->fd) < 0 && !writer->failure)
		writer->failure = -errno;
	free(TAKE(writer->buffer));
	return writer->failure;
}

void writer_bytes(struct writer *writer, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size; done += WRITER_MAX_RESERVE) {
		size_t part = MIN(size - done, WRITER_MAX_RESERVE);
		writer->next = mempcpy(writer_reserve(writer, part), (const char *)bytes + done, part);
	}
}

void writer_text(struct writer *writer, const char *text)
{
	writer_bytes(writer, text, strlen(text));
}

void writer_printf(struct writer *writer, const char *format, ...)
{
	AUTO(freep) char *text = NULL;
	va_list arguments;
	va_start(arguments, format);
	int size = vasprintf(&text, format, arguments);
	va_end(arguments);

	if (size >= 0) {
		writer_bytes(writer, text, (size_t)size);
	} else {
		text = NULL;
		writer->failure = -ENOMEM;
	}
}

static unsigned count_digits(uint64_t value)
{
	unsigned count = 1;
	for (; value >= 10000; value /= 10000)
		count += 4;
	return count + (value >= 10) + (value >= 100) + (value >= 1000);
}

char *append_padded_decimal(char *to, uint64_t value, unsigned width, char padding)
{
	unsigned count = count_digits(value);
	for (unsigned column = count; column < width; column++)
		*to++ = padding;

	char *next = to + count;
	for (; next - to >= 2; value /= 100) {
		unsigned pair = (unsigned)(value % 100);
		*--next = (char)('0' + pair % 10);
		*--next = (char)('0' + pair / 10);
	}
	if (next > to)
		*to = (char)('0' + value);
	return to + count;
}

char *append_decimal(char *to, uint64_t value)
{
	return append_padded_decimal(to, value, 0, ' ');
}

char *append_hex(char *to, uint64_t value, unsigned digits)
{
	for (unsigned i = digits; i-- > 0; value >>= 4)
		to[i] = "0123456789abcdef"[value & 0xf];
	return to + digits;
}

char *append_time(char *to, uint64_t ns, unsigned seconds_width)
{
	to = append_padded_decimal(to, ns / NS_PER_S, seconds_width, ' ');
	*to++ = '.';
	return append_padded_decimal(to, ns % NS_PER_S, NS_DIGITS, '0');
}

struct short_text format_time(uint64_t ns)
{
	struct short_text time;
	*append_time(time.text, ns, 0) = '\0';
	return time;
}

size_t text_fitting(const char *text, size_t size)
{
	size_t length = strnlen(text, size);
	while (length && (text[length] & 0xc0) == 0x80)
		length--;
	return length;
}
