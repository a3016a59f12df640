/* SPDX-License-Identifier: MIT */
/*
 * Where a file's code fits among a trace's addresses. A file is loaded at a page boundary, and at the right one every
 * address inside it starts an instruction, and most start a function or follow a call. Each such hit counts for the
 * bits by which it beats chance, and each miss counts against. Where that does not settle it, the flow from each
 * address is followed too: see walk.h.
 */
#pragma once

#include "ptdecode/image/unplaced.h"
#include "ptdecode/place/addresses.h"

struct fit {
	enum fit_verdict {
		FIT_NONE, /* no place has enough evidence */
		FIT_FOUND,
		FIT_AMBIGUOUS,
	} verdict;
	struct candidate {
		uint64_t bias;
		int64_t bits;
		size_t hits;
	} best, second;
};

/* Places that are taken in `spaces` are not tried. Fails only with -ENOMEM. */
int fit_image(const struct spaces *spaces, struct image *image, const struct addresses *addresses, struct fit *ret);
