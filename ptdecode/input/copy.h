/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/input/trace.h"
#include "tracefile/writer.h"

/*
 * Writes a trace that has been read to its end, with `records` added ahead of its own. A perf.data keeps its layout and
 * every byte but its file offsets. Raw PT bytes are wrapped in ptd's format, along with their trace_pt_setup.
 */
int trace_copy(struct trace *trace, const struct trace_records *records, int fd, struct ptbuf_error *error);
