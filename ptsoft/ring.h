/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The writing end of one thread's ring, which is memory shared with ptd and so outlives a SIGKILL. */
#pragma once

#include "ptsoft/core.h"

struct ring {
	struct soft_ring_page *page; /* NULL when ptd gave us none */
	ULong size;
	ULong head;
	Int tid;
};

/* Announces the calling thread to ptd and maps the ring that it gets. */
void ring_open(struct ring *ring);
void ring_unmap(struct ring *ring);

/* Appends up to SOFT_WRITE_AHEAD bytes. In full mode it waits for room, so that nothing is lost. */
void ring_write(struct ring *ring, const UChar *bytes, SizeT size);

Bool ring_has_new_settings(const struct ring *ring);
