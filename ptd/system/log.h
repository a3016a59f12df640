/* SPDX-License-Identifier: MIT */
/* Messages go to the journal when standard error is connected to it, and to standard error otherwise. */
#pragma once

#include <stddef.h>
#include <syslog.h>

#include "base/macro.h"

/* A private ptd shares its client's terminal, and leaves the talking to it. */
void log_silence(void);

void log_line(int priority, const char *format, ...) PRINTF_LIKE(2, 3);

/* Several lines as one entry. `fields` are "KEY=value" texts for the journal, NULL-terminated. */
void log_entry(int priority, const char *text, const char *const *fields);
