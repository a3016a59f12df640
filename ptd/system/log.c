/* SPDX-License-Identifier: MIT */
#include "ptd/system/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-journal.h>

#include "base/cleanup.h"
#include "base/text.h"

enum {
	MAX_FIELDS = 16
};

static bool is_silent;

void log_silence(void)
{
	is_silent = true;
}

static bool stderr_is_journal(void)
{
	struct stat status;
	char identity[64];

	if (fstat(STDERR_FILENO, &status) < 0)
		return false;
	snprintf(identity, sizeof(identity), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return strcmp(getenv("JOURNAL_STREAM") ?: "", identity) == 0;
}

/* `prefix`, then the text made printable but for its newlines. */
static char *printable_lines(const char *prefix, const char *text)
{
	char *lines = NULL;
	size_t size;
	FILE *out = open_memstream(&lines, &size);
	if (!out)
		return NULL;

	fputs(prefix, out);
	for (const char *line = text; *line;) {
		size_t length = strcspn(line, "\n");
		AUTO(freep) char *printable = text_printable(line, length);
		fprintf(out, "%s%s", line == text ? "" : "\n", printable ?: "(out of memory)");
		line += length + (line[length] == '\n');
	}
	fclose(out);
	return lines;
}

static struct iovec field(const char *text)
{
	return (struct iovec){ (void *)text, strlen(text) };
}

void log_entry(int priority, const char *text, const char *const *fields)
{
	bool to_journal = stderr_is_journal();
	AUTO(freep) char *message = printable_lines(to_journal ? "MESSAGE=" : "ptd: ", text);
	if (!message || is_silent)
		return;
	if (!to_journal) {
		fprintf(stderr, "%s\n", message);
		return;
	}

	char level[32];
	snprintf(level, sizeof(level), "PRIORITY=%d", priority);
	struct iovec entry[MAX_FIELDS] = { field(message), field(level), field("SYSLOG_IDENTIFIER=ptd") };
	int count = 3;
	for (; fields && *fields && count < MAX_FIELDS; fields++)
		entry[count++] = field(*fields);
	(sd_journal_sendv)(entry, count);
}

void log_line(int priority, const char *format, ...)
{
	char text[2048];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	AUTO(freep) char *line = text_printable(text, sizeof(text));
	log_entry(priority, line ?: "out of memory", NULL);
}
