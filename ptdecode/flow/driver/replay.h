/* SPDX-License-Identifier: MIT */
/* Shows a result's transfers or blocks to a sink. Steps are expanded a range at a time, to stay in the CPU's cache. */
#pragma once

#include "ptdecode/flow/core/result.h"

/* Holds one expanded range, and is reused for the next. All zeroes is an empty one. */
struct replay_buffer {
	transfer_list transfers;
	block_list blocks;
};

void replay_buffer_free(struct replay_buffer *buffer);

/* `from` and `to` are positions of runs or events, or the end. Returns what the sink returned, or -ENOMEM. */
int replay(struct replay_buffer *buffer, const struct flow_sink *sink, const struct segment_result *result, size_t from,
	   size_t to);
