/* SPDX-License-Identifier: MIT */
/*
 * What the listings share. A listing has a line for each call, branch or instruction. A line starts with its time and
 * thread, which are formatted only when they change: "   812.000001234    4711  " in text, and in JSON the opening of
 * an object.
 */
#pragma once

#include "ptdecode/output/common/printer.h"

enum {
	LISTING_PREFIX_SIZE = 3 * COPY_WIDTH,
	LISTING_MAX_NAME = 2048,
};

struct listing_writer {
	struct writer *out;
	bool json;
	struct flow_run run; /* only `thread` and `stream` are used */
	int32_t tid;
	uint64_t time;
	size_t prefix_size; /* 0 when it is out of date */
	char prefix[LISTING_PREFIX_SIZE];
};

void listing_format_prefix(struct listing_writer *listing);

/* Sets the thread and time of the lines that follow. */
static inline void listing_move(struct listing_writer *listing, int32_t tid, uint64_t time)
{
	if (tid != listing->tid || time != listing->time) {
		listing->tid = tid;
		listing->time = time;
		listing->prefix_size = 0;
	}
}

/* For a sink's `run` callback. */
static inline void listing_begin_run(struct listing_writer *listing, const struct flow_run *run)
{
	listing->run = *run;
	listing_move(listing, run->thread->tid, run->time);
}

/* Starts a line, and returns where up to `size` more bytes go. Set out->next to the end of those used. */
static inline char *listing_begin_line(struct listing_writer *listing, size_t size)
{
	if (UNLIKELY(!listing->prefix_size))
		listing_format_prefix(listing);
	return copy_padded(writer_reserve(listing->out, LISTING_PREFIX_SIZE + size), listing->prefix,
			   listing->prefix_size);
}

/* Takes over the time of the event, and writes a line for a gap, the start of a snapshot or a PTWRITE. */
void listing_event(struct listing_writer *listing, const struct flow_event *event);

/* The function's name, cut to LISTING_MAX_NAME between two characters. Returns its length. */
int listing_name(const struct function *function, const char **ret_name);
