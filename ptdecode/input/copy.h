/* SPDX-License-Identifier: MIT */
#pragma once

#include "libptbuf/trace/writer.h"
#include "ptdecode/input/trace.h"

/*
 * Writes a trace that has been read to its end, with `records` added ahead of its own. A perf.data keeps its layout
 * and every byte but its offsets. Raw bytes become one of our files, which also holds their trace_pt_setup.
 */
int trace_copy(struct trace *trace, const struct trace_records *records, int fd, struct ptbuf_error *error);
