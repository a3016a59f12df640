/* SPDX-License-Identifier: MIT */
/* Cuts every stream of a trace into segments, and hands them out in the order of their start times. */
#pragma once

#include "ptdecode/flow/packet/segment.h"

struct splitter;

/* `setup` must outlive it. NULL when memory ran out. */
struct splitter *splitter_new(const struct trace *trace, const struct trace_pt_setup *setup);
void splitter_free(struct splitter *splitter);

/*
 * Takes in what the trace now holds: call it first, and after each trace_read_more(). With `provisional`, the
 * unfinished last segment of a live stream is handed out too, whenever it has grown.
 */
int splitter_refresh(struct splitter *splitter, bool provisional);

/* 1 with a segment, whose `copy` the caller frees; 0 when there is none for now; or -ENOMEM. */
int splitter_next(struct splitter *splitter, struct segment *ret);

/* The PT bytes of all streams, as of the last refresh. */
uint64_t splitter_total_bytes(const struct splitter *splitter);
