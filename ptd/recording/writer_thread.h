/* SPDX-License-Identifier: MIT */
/* One trace being written, by a thread of its own, so that no disk, reader or compressor ever holds up the rings. */
#pragma once

#include <systemd/sd-event.h>

#include "ptd/recording/record_queue.h"

struct writer_thread_result {
	int code; /* 0, or a negative errno with `error` */
	struct ptbuf_error error;
	struct ptbuf_error warning; /* empty, or the first file that could not be embedded */
	uint64_t bytes;
};

struct writer_thread_callbacks {
	void *context;
	/* On the writer thread, after a whole trace was written. May be NULL. */
	int (*commit)(void *context, struct ptbuf_error *error);
	/* The backlog has shrunk since writer_thread_is_behind() was true. */
	void (*caught_up)(void *context);
	/* After writer_thread_finish() or a failure. The writer thread must be freed, here or later. */
	void (*done)(void *context, const struct writer_thread_result *result);
};

struct writer_thread;

/* Writes to a copy of `fd`. */
int writer_thread_new(sd_event *loop, int fd, enum trace_layout layout, const struct trace_setup *setup,
		      const struct writer_thread_callbacks *callbacks, struct writer_thread **ret,
		      struct ptbuf_error *error);

/* Gives up whatever is not yet written, without waiting. The `done` callback follows. */
void writer_thread_abandon(struct writer_thread *thread);

/* Abandons it if it is not done. Joining the thread may wait for an image to be compressed. */
void writer_thread_free(struct writer_thread *thread);

/* Takes the contents of `queue`. Each image is written once, however often it comes. */
void writer_thread_send(struct writer_thread *thread, struct record_queue *queue);

/* Whether more than `limit` bytes wait to be written. */
bool writer_thread_is_behind(struct writer_thread *thread, size_t limit);

/* No more will be sent. */
void writer_thread_finish(struct writer_thread *thread);
