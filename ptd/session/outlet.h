/* SPDX-License-Identifier: MIT */
/* One trace being written, by a thread of its own, so that no disk, reader or compressor ever holds up the rings. */
#pragma once

#include <systemd/sd-event.h>

#include "ptd/session/batch.h"

struct outlet_result {
	int code; /* 0, or a negative errno with `error` */
	struct ptbuf_error error;
	struct ptbuf_error warning; /* empty, or the first file that could not be embedded */
	uint64_t bytes;
};

struct outlet_hooks {
	void *context;
	/* On the outlet's thread, after a whole trace was written. May be NULL. */
	int (*commit)(void *context, struct ptbuf_error *error);
	/* The backlog has shrunk since outlet_is_behind() was true. */
	void (*caught_up)(void *context);
	/* After outlet_finish() or a failure. The outlet must be freed, here or later. */
	void (*done)(void *context, const struct outlet_result *result);
};

struct outlet;

/* Writes to a copy of `fd`. */
int outlet_new(sd_event *loop, int fd, enum trace_layout layout, const struct trace_setup *setup,
	       const struct outlet_hooks *hooks, struct outlet **ret, struct ptbuf_error *error);

/* Gives up whatever is not yet written, without waiting. The `done` hook follows. */
void outlet_abandon(struct outlet *outlet);

/* Abandons it if it is not done, and then may wait for an image to be compressed. */
void outlet_free(struct outlet *outlet);

/* Takes the contents of `batch`. Each image is written once, however often it comes. */
void outlet_send(struct outlet *outlet, struct batch *batch);

/* Whether more than `limit` bytes wait to be written. */
bool outlet_is_behind(struct outlet *outlet, size_t limit);

/* No more will be sent. */
void outlet_finish(struct outlet *outlet);
