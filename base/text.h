/* SPDX-License-Identifier: MIT */
/* Names that come from a traced program are bytes. These make them safe to show. */
#pragma once

#include <stddef.h>

#include "base/macro.h"

/*
 * Copies up to `length` bytes of `bytes`, stopping at a NUL, as printable UTF-8: each byte of a control character or
 * of an invalid sequence becomes \xNN. Applying it twice changes nothing. NULL when memory ran out; the caller frees.
 */
char *text_printable(const char *bytes, size_t length);

/* Prints "PROGRAM: message" on stderr as one printable line. For programs, not libraries. */
void tell_user(const char *format, ...) PRINTF_LIKE(1, 2);
