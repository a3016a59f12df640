/* SPDX-License-Identifier: MIT */
/* Shows a transcript's hops or blocks, unfolding its steps a few at a time so that they stay in the CPU's cache. */
#pragma once

#include "ptdecode/flow/transcript.h"

/* Room for that. All zeroes is an empty one. */
struct unfolded {
	hop_list hops;
	block_list blocks;
};

void unfolded_free(struct unfolded *unfolded);

/* `from` and `to` are positions of runs or marks, or the end. Returns what the sink did, or -ENOMEM. */
int replay(struct unfolded *unfolded, const struct flow_sink *sink, const struct transcript *transcript, size_t from,
	   size_t to);
