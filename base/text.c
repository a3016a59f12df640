/* SPDX-License-Identifier: MIT */
#include "base/text.h"

#include <errno.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/cleanup.h"

static locale_t utf8_locale;

static void open_utf8_locale(void)
{
	utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

/* The length of the printable character that `bytes` starts with, or 0. */
static size_t printable_length(const char *bytes, size_t length)
{
	if ((unsigned char)*bytes < 0x80)
		return *bytes >= ' ' && *bytes != 0x7f;

	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, open_utf8_locale);

	locale_t previous = uselocale(utf8_locale);
	wchar_t character;
	size_t used = mbrtowc(&character, bytes, length, &(mbstate_t){ 0 });
	if (used > length || !iswprint((wint_t)character))
		used = 0;
	uselocale(previous);
	return used;
}

char *text_printable(const char *bytes, size_t length)
{
	const char *end = bytes + strnlen(bytes, length);
	size_t size = 1;
	for (const char *byte = bytes; byte < end; byte++)
		size += *byte >= ' ' && *byte < 0x7f ? 1 : strlen("\\xNN");
	char *text = malloc(size);
	if (!text)
		return NULL;

	char *next = text;
	while (bytes < end) {
		size_t used = printable_length(bytes, (size_t)(end - bytes));
		if (used) {
			next = mempcpy(next, bytes, used);
			bytes += used;
		} else {
			next += sprintf(next, "\\x%02x", (unsigned char)*bytes++);
		}
	}
	*next = '\0';
	return text;
}

void tell_user(const char *format, ...)
{
	char message[4096];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);

	AUTO(freep) char *printable = text_printable(message, sizeof(message));
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, printable ? printable : "out of memory");
}
