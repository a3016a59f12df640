/* SPDX-License-Identifier: MIT */
/* What the fuzz targets share. Each is linked with libFuzzer under --enable-fuzzers, and otherwise with replay.c. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/macro.h"

/* Each target defines this. It aborts on a finding, and otherwise returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
_Noreturn void requirement_failed(const char *condition, const char *file, int line);

struct memory_file {
	int fd;
	char path[32];
};

struct memory_file memory_file_new(const void *bytes, size_t size);

static inline void memory_file_close(struct memory_file *file)
{
	close(file->fd);
}

/* The bytes up to the first NUL, or all of them. The caller frees it. */
char *text_of(const uint8_t *data, size_t size);

/* The main() of ptdecode or of ptd, for the targets that are linked with one. */
int program_main(int argc, char **argv);

/* Calls it with a NULL-terminated list of arguments, and returns its exit status. */
static inline int run_program(const char **arguments)
{
	int count = 0;
	while (arguments[count])
		count++;
	optind = 0;
	return program_main(count, (char **)arguments);
}
