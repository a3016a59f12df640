/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/cleanup.h"
#include "libptbuf/ptbuf.h"

DEFINE_CLEANUP(struct ptbuf_filter *, ptbuf_filter_close)

/* The file of a range as it was typed; NULL when the range has none. */
const char *filter_range_path(const struct ptbuf_filter *filter, size_t index);
