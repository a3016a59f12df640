/* SPDX-License-Identifier: MIT */
/*
 * Decodes segments on one thread: with the fast engine, and with libipt wherever that gives up. Its caches last from
 * one call to the next, and are started afresh when they have grown too large.
 */
#pragma once

#include "ptdecode/flow/plan.h"
#include "ptdecode/flow/transcript.h"

struct engine;

/* `plan` must outlive it. NULL when memory ran out. */
struct engine *engine_new(const struct plan *plan);
void engine_free(struct engine *engine);
DEFINE_CLEANUP(struct engine *, engine_free)

/* Fills each transcript from its segment. Fails only for want of memory. */
int engine_decode(struct engine *engine, struct transcript *const *transcripts, size_t count);

bool engine_is_crowded(const struct engine *engine);

/* Empties the caches, and hands over the blocks so far, with their final counts. NULL when there are none. */
struct block_store *engine_retire(struct engine *engine);
