/* SPDX-License-Identifier: MIT */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_describe(struct ptbuf_error *error, int appended_errno, const char *format, ...)
{
	if (!error)
		return;

	/* Built aside, so that a caller may wrap the message that `error` already holds. */
	struct ptbuf_error built;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(built.message, sizeof(built.message), format, arguments);
	va_end(arguments);

	size_t length = strlen(built.message);
	if (appended_errno)
		snprintf(built.message + length, sizeof(built.message) - length, ": %s", strerror(appended_errno));
	*error = built;
}
