/* SPDX-License-Identifier: MIT */
/*
 * A set of mappings that can be versioned cheaply: a layer holds what changed, and hides the layers beneath it where
 * it has something. It always hides a mapping whole. These fail only with -ENOMEM.
 */
#pragma once

#include "ptdecode/image/space.h"

struct layer {
	VEC(struct layer_entry {
		uint64_t start;
		const struct mapping *mapping;
	})
	entries; /* ascending and apart */
	const struct layer *beneath;
	unsigned depth;
};

/* The lowest mapping that overlaps [start, end), or NULL. */
const struct mapping *layer_find(const struct layer *layer, uint64_t start, uint64_t end);

/* Adds a mapping, and cuts back those that it overlaps. */
int layer_put(struct layer *layer, const struct mapping *mapping);

/* Adds each of `from`'s mappings for which there is room. */
int layer_fill(struct layer *layer, const struct layer *from);

/* Starts an empty layer off with the mappings of `beneath`, which must not change afterwards. */
int layer_cover(struct layer *layer, const struct layer *beneath);

void layer_free(struct layer *layer);
