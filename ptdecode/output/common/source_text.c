/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/source_text.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "ptdecode/image/lines.h"

enum {
	MAX_FILE_SIZE = 64 * MIB,
	MAX_LINE_SIZE = 400,
	TAB_WIDTH = 4,
};

static char *tidy_line(const char *text, size_t length)
{
	while (length && isspace((unsigned char)text[length - 1]))
		length--;

	char expanded[MAX_LINE_SIZE + TAB_WIDTH];
	size_t size = 0;
	for (size_t i = 0; i < length && size < MAX_LINE_SIZE; i++) {
		do
			expanded[size++] = text[i] == '\t' ? ' ' : text[i];
		while (text[i] == '\t' && size % TAB_WIDTH);
	}
	return text_printable(expanded, size);
}

char *source_text(const char *path, uint32_t line)
{
	path = path ? source_path_bytes(path) : NULL;
	/* The path comes from the trace, so it may name a device, a pipe or a file in /proc, whose size is 0. */
	struct stat status;
	if (!path || !line || stat(path, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size ||
	    status.st_size > MAX_FILE_SIZE)
		return NULL;

	AUTO(fclosep) FILE *file = fopen(path, "re");
	AUTO(freep) char *text = NULL;
	size_t capacity = 0;
	ssize_t length = file ? 0 : -1;
	while (length >= 0 && line--)
		length = getline(&text, &capacity, file);
	return length < 0 ? NULL : tidy_line(text, (size_t)length);
}
