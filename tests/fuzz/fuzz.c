/* SPDX-License-Identifier: MIT */
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <sys/mman.h>

void requirement_failed(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
	abort();
}

struct memory_file memory_file_new(const void *bytes, size_t size)
{
	struct memory_file file = { .fd = memfd_create("fuzz", MFD_CLOEXEC) };
	REQUIRE(pwrite(file.fd, bytes, size, 0) == (ssize_t)size);
	snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
	return file;
}

char *text_of(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	REQUIRE(text);
	return text;
}
