/* SPDX-License-Identifier: MIT */
/* Resolves a filter's symbols for ptd, which reads no ELF. For ptctl and the helper. */
#pragma once

#include "protocol/message.h"

/* Adds the "ranges" list, and the files that it names. */
int message_add_ranges(struct message *message, const char *filter_text, struct ptbuf_error *error);
