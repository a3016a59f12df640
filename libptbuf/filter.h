/* SPDX-License-Identifier: MIT */
#pragma once

#include "base/cleanup.h"
#include "libptbuf/ptbuf.h"

DEFINE_CLEANUP(struct ptbuf_filter *, ptbuf_filter_close)

/* Finds the mistakes that show without opening a file, and counts the ranges. */
int filter_check_text(const char *text, size_t *ret_count, struct ptbuf_error *error);

/* The file of a range as it was typed; NULL when the range has none. */
const char *filter_range_path(const struct ptbuf_filter *filter, size_t index);
