/* SPDX-License-Identifier: MIT */
/*
 * Decodes segments on one thread: with the fast engine, and with libipt wherever that gives up. Its caches last from
 * one call to the next; the caller empties them when they are nearly full.
 */
#pragma once

#include "ptdecode/flow/core/plan.h"
#include "ptdecode/flow/core/result.h"

struct segment_decoder;

/* `plan` must outlive it. NULL when memory ran out. */
struct segment_decoder *segment_decoder_new(const struct plan *plan);
void segment_decoder_free(struct segment_decoder *decoder);

/* Fills each result from its segment. Fails only for want of memory. */
int segment_decoder_run(struct segment_decoder *decoder, struct segment_result *const *results, size_t count);

bool segment_decoder_is_nearly_full(const struct segment_decoder *decoder);

/* Empties the caches, and hands over the blocks so far, with their final counts. NULL when there are none. */
struct block_store *segment_decoder_take_blocks(struct segment_decoder *decoder);
