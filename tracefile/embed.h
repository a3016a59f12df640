/* SPDX-License-Identifier: MIT */
/* Turns an ELF file into IMAGE and IMAGE_RANGE records. It parses the file, so ptd runs it in an unprivileged child. */
#pragma once

#include <stdio.h>

#include "base/macro.h"
#include "tracefile/writer.h"

#define EMBED_AUTO_DWARF_MAX (32 * MIB)

enum embed_mode {
	EMBED_AUTO, /* code, symbols, unwind tables, and DWARF of up to EMBED_AUTO_DWARF_MAX */
	EMBED_ALL,  /* DWARF of any size too */
	EMBED_NONE, /* the IMAGE record alone, for its build id */
};

/* Appends the records, to which the caller adds an IMAGE_NAME. -ENOEXEC when `fd` is no ELF file. */
int embed_image(int fd, uint64_t image_id, enum embed_mode mode, struct trace_records *records,
		struct ptbuf_error *error);

/* The same, but it holds only one record in memory at a time. After a failure, what was written is of no use. */
int embed_image_to_stream(int fd, uint64_t image_id, enum embed_mode mode, FILE *stream, struct ptbuf_error *error);

/* Appends the IMAGE_RANGE records for bytes that lie at `offset` of an image. Fails only with -ENOMEM. */
int embed_bytes(struct trace_records *records, uint64_t image_id, uint64_t offset, const uint8_t *bytes, size_t size);
