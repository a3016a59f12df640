/* SPDX-License-Identifier: MIT */
/* Each stack from which the chosen function was called, and how often. */
#pragma once

#include "ptdecode/analysis/crash/frames.h"
#include "ptdecode/decoder/decoder.h"

/* Stacks that have the same functions are one, wherever in those functions the calls were made. */
struct caller_stack {
	ending_frames frames; /* innermost first, from the caller, which may have made a tail call */
	bool is_cut;          /* by --depth, or for being very deep */
	uint64_t calls;
};

/* All zeroes is an empty one. */
struct callers {
	VEC(struct caller_stack) stacks; /* the most calls first */
	uint64_t calls;
	uint64_t unlisted_calls; /* from stacks beyond those that there is room for */
};

/* Decodes each trace that is left. Names live as long as the decoder. */
int callers_find(struct callers *callers, struct decoder *decoder);
void callers_free(struct callers *callers);
