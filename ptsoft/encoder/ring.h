/* SPDX-License-Identifier: MIT */
/* The writing end of one thread's ring, which is memory shared with ptd and so outlives a SIGKILL. */
#pragma once

#include "ptsoft/encoder/link.h"

/* Address space that the caller keeps, writable, for the control page and the buffer. */
#define RING_BUFFER_AREA (PAGE_BYTES + SOFT_MAX_BUFFER)

struct thread_ring {
	struct link *link;
	int tid;
	struct soft_ring_page *page; /* NULL when ptd gave us none; the buffer is then private memory */
	uint8_t *buffer, *buffer_end;
	uint8_t *bytes;
	uint64_t size;
	uint64_t head; /* with what is not yet published */
};

/*
 * Announces the calling thread to ptd, and maps the ring that it gets. `area_end` is where the buffer is to end.
 * False when there is not even a buffer to write to.
 */
bool ring_open(struct thread_ring *ring, struct link *link, uint8_t *area_end);
void ring_close(struct thread_ring *ring);

/* Appends at most a buffer's worth. Unless it may overwrite, it waits for room, so that nothing is lost. */
void ring_append(struct thread_ring *ring, const uint8_t *bytes, size_t size, bool overwrite);

/* Lets ptd see what was appended. */
void ring_publish(struct thread_ring *ring, bool overwrite);
