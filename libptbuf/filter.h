/* SPDX-License-Identifier: MIT */
/* Address filters inside the project. ptbuf_filter_parse() needs the ELF parser; filter_check_text() does not. */
#pragma once

#include "base/cleanup.h"
#include "libptbuf/filter_syntax.h"
#include "libptbuf/symbol.h"

DEFINE_CLEANUP(struct ptbuf_filter *, ptbuf_filter_close)

/* ptbuf_filter_parse() that also takes demangled names. The installed library has no demangler, and passes NULL. */
int filter_parse(const char *text, symbol_demangler demangle, struct ptbuf_filter **ret, struct ptbuf_error *error);
