/* SPDX-License-Identifier: MIT */
/* Counts all of a decoder's traces, for the programs or libraries that the user wants to optimise. */
#pragma once

#include "ptdecode/analysis/coverage/scope.h"
#include "ptdecode/analysis/optimise/counts.h"
#include "ptdecode/decoder/decoder.h"

/* Copies of a file that have one build id are one item. */
typedef VEC(struct code_counts) counted_images;

/*
 * Chooses the files that match the globs. With no --include, those are the programs that ran, less the system's own if
 * any other did. Fails when that leaves none. Call counted_images_free() whatever this returns.
 */
int counted_images_measure(counted_images *ret, struct decoder *decoder, const struct source_globs *globs);
void counted_images_free(counted_images *images);
