/* SPDX-License-Identifier: MIT */
/*
 * Buffered output for formats that write a line every few nanoseconds. A failure is sticky: later writes are dropped,
 * so callers need only look at `failure` now and then.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"
#include "base/units.h"

enum {
	WRITER_MAX_RESERVE = 128 * KIB,
	COPY_WIDTH = 32,
};

struct writer {
	char *next;
	char *end;
	char *buffer;
	int failure; /* 0 or a negative errno; -EPIPE when the reader has gone */

	int fd;
	const char *path;    /* NULL for standard output */
	bool created;        /* the file did not exist before */
	bool started;        /* something was written, and what the file held before is gone */
	uint64_t last_lines; /* when not 0, only so many of the last lines are written, at the end */
};

/* An existing file keeps its contents until there is something to replace them with. */
int writer_open(struct writer *writer, const char *path, uint64_t last_lines, struct ptbuf_error *error);

/* Writes the rest and frees the buffer. Without `keep`, a file that was created and never written is removed. */
int writer_close(struct writer *writer, bool keep);

/* Writes what is buffered. Even with an empty buffer, it notices a pipe that was closed. Returns `failure`. */
int writer_flush(struct writer *writer);

/* The slow path of writer_reserve(). */
void writer_make_room(struct writer *writer);

/* Where up to `size` bytes, at most WRITER_MAX_RESERVE, can go. Set writer->next to the end of those used. */
static inline char *writer_reserve(struct writer *writer, size_t size)
{
	if (UNLIKELY((size_t)(writer->end - writer->next) < size))
		writer_make_room(writer);
	return writer->next;
}

void writer_bytes(struct writer *writer, const void *bytes, size_t size);
void writer_text(struct writer *writer, const char *text);
void writer_printf(struct writer *writer, const char *format, ...) PRINTF_LIKE(2, 3);

/* As mempcpy, but quicker for short text, since it may read and write up to COPY_WIDTH bytes too many. */
static inline char *copy_padded(char *to, const char *from, size_t size)
{
	size_t done = 0;
	do {
		memcpy(to + done, from + done, COPY_WIDTH);
		done += COPY_WIDTH;
	} while (done < size);
	return to + size;
}

/* These write without a NUL and return the end. */
char *append_decimal(char *to, uint64_t value);
char *append_padded_decimal(char *to, uint64_t value, unsigned width, char padding);
char *append_hex(char *to, uint64_t value, unsigned digits);
char *append_time(char *to, uint64_t ns, unsigned seconds_width); /* seconds with nine decimals, as --time takes them */

struct short_text format_time(uint64_t ns);

/* How much of the text fits in `size` bytes without splitting a character. */
size_t text_fitting(const char *text, size_t size);
