/* SPDX-License-Identifier: MIT */
/*
 * Finds a file's load address from the addresses in a trace. A file is loaded at a page boundary. At the right one,
 * every traced address inside the file starts an instruction, and most start a function or follow a call. Each such hit
 * scores the bits by which it beats chance, and each miss counts against. Where that does not decide, the flow from
 * each address is checked too: see flow_check.h.
 */
#pragma once

#include "ptdecode/image/unplaced.h"
#include "ptdecode/place/addresses.h"

struct fit {
	enum fit_verdict {
		FIT_NONE, /* no load address has enough evidence */
		FIT_FOUND,
		FIT_AMBIGUOUS,
	} verdict;
	struct fit_candidate {
		uint64_t bias;
		int64_t bits;
		size_t hits;
	} best, second;
};

/* Addresses that are taken in `spaces` are not tried. Fails only with -ENOMEM. */
int fit_image(const struct spaces *spaces, struct image *image, const struct addresses *addresses, struct fit *ret);
