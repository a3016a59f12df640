/* SPDX-License-Identifier: MIT */
#include "ptd/source/sink.h"

#include <stdarg.h>
#include <stdio.h>

void sink_notice(const struct sink *sink, const char *format, ...)
{
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	sink->ops->notice(sink->context, text);
}
