/* SPDX-License-Identifier: MIT */
#pragma once

#include <stdint.h>

/*
 * A line of a source file on this machine, printable, with tabs as spaces. NULL when it cannot be had. Free it.
 * `path` is that of a source_frame, and no copy of it.
 */
char *source_text(const char *path, uint32_t line);
