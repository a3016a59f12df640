/* SPDX-License-Identifier: MIT */
/*
 * Decodes batches of segments on several threads, and gives them back in the order in which they came. The calling
 * thread is one of the crew: it decodes whenever it would otherwise wait, so one job needs no other thread.
 */
#pragma once

#include "ptdecode/flow/plan.h"
#include "ptdecode/flow/transcript.h"

enum {
	MAX_BATCH_SEGMENTS = 256
};

struct batch {
	struct transcript *transcripts[MAX_BATCH_SEGMENTS];
	size_t count;
	uint64_t bytes;

	/* Results. */
	int status;
	struct block_store *retired; /* blocks whose counts are final; the receiver's to let go of */
	uint64_t differences;
	struct ptbuf_error first_difference;
};

struct crew;

/* NULL when memory ran out. */
struct crew *crew_new(const struct plan *plan, unsigned jobs);

/* Waits for work under way, and frees any batches that were not collected. */
void crew_free(struct crew *crew);
DEFINE_CLEANUP(struct crew *, crew_free)

/* An empty batch to fill and then submit, or NULL when enough are under way. */
struct batch *crew_vacancy(struct crew *crew);
void crew_submit(struct crew *crew);

/* The oldest batch, decoded, or NULL when none is under way. It is the caller's until the next call of any of these. */
struct batch *crew_collect(struct crew *crew);

/* With no batch under way: hands over one member's blocks, with final counts, on each call, and then NULL. */
struct block_store *crew_retire(struct crew *crew);
