/* SPDX-License-Identifier: MIT */
/*
 * What the formats with a line for each happening share. A line starts with its time and thread, which are formatted
 * only when they change: "   812.000001234    4711  " in text, and in JSON the opening of an object.
 */
#pragma once

#include "ptdecode/output/job.h"

enum {
	LISTING_PREFIX_SIZE = 3 * COPY_STRIDE,
	LISTING_MAX_NAME = 2048,
};

struct listing {
	struct writer *out;
	bool json;
	struct flow_run run; /* only `thread` and `stream` are used */
	int32_t tid;
	uint64_t time;
	size_t prefix_size; /* 0 when it is out of date */
	char prefix[LISTING_PREFIX_SIZE];
};

void listing_format_prefix(struct listing *listing);

static inline void listing_move(struct listing *listing, int32_t tid, uint64_t time)
{
	if (tid != listing->tid || time != listing->time) {
		listing->tid = tid;
		listing->time = time;
		listing->prefix_size = 0;
	}
}

/* Starts a line, and returns where up to `size` more bytes go. Set out->next to the end of those used. */
static inline char *listing_begin_line(struct listing *listing, size_t size)
{
	if (UNLIKELY(!listing->prefix_size))
		listing_format_prefix(listing);
	return copy_padded(writer_reserve(listing->out, LISTING_PREFIX_SIZE + size), listing->prefix,
			   listing->prefix_size);
}

/* Follows the time, and writes a line for a gap, the start of a snapshot or a PTWRITE. */
void listing_event(struct listing *listing, const struct flow_event *event);

/* The function's name, cut to LISTING_MAX_NAME between two characters. Returns its length. */
int listing_name(const struct function *function, const char **ret_name);
