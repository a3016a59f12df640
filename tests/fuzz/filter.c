/* SPDX-License-Identifier: MIT */
/* The input is a filter, and after a NUL the ELF file that every path in it stands for. */
#include "libptbuf/filter.h"

#include <fcntl.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"

static const char *program_path;

/* Linked in place of open(), so that no path that the fuzzer makes up is opened. */
int open_program(const char *path, int flags, mode_t mode) __asm__("__wrap_open");
int open_program(const char *path, int flags, mode_t mode)
{
	return openat(AT_FDCWD, program_path ?: path, flags, mode);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(freep) char *text = text_of(data, size);
	size_t used = MIN(strlen(text) + 1, size);
	AUTO(memory_file_close) struct memory_file program = memory_file_new(data + used, size - used);

	AUTO(ptbuf_filter_closep) struct ptbuf_filter *filter = NULL;
	struct ptbuf_error error = { 0 };
	program_path = program.path;
	int r = ptbuf_filter_parse(text, &filter, &error);
	program_path = NULL;
	if (r < 0) {
		REQUIRE(!filter && error.message[0]);
		return 0;
	}

	size_t count;
	const struct ptbuf_range *ranges = ptbuf_filter_ranges(filter, &count);
	for (const struct ptbuf_range *range = ranges; count-- > 0; range++) {
		REQUIRE(range->start + range->size > range->start);
		REQUIRE(range->fd < 0 || range->start < size - used);
	}
	return 0;
}
