/* SPDX-License-Identifier: MIT */
/*
 * A set of disjoint mappings that is cheap to version. It is a search tree whose nodes are shared between copies, so a
 * copy costs nothing, and a change to one costs the path to it. These fail only with -ENOMEM, after which no layer of
 * the pool can be trusted.
 */
#pragma once

#include "ptdecode/image/space.h"

/* Owns the nodes of layers that may share them. All zeroes is an empty one. */
struct layer_pool {
	VEC(struct layer_node *) blocks;
	size_t free_nodes; /* in the last block */
	uint32_t last_owner;
	bool out_of_memory;
};

/* All zeroes is an empty one. */
struct layer {
	struct layer_node *root;
	uint32_t owner; /* the nodes with this number are in no other layer; 0 when there are none */
};

/* The lowest mapping that overlaps [start, end), or NULL. */
const struct mapping *layer_find(const struct layer *layer, uint64_t start, uint64_t end);

/* Adds a mapping, and cuts back those that it overlaps. */
int layer_put(struct layer_pool *pool, struct layer *layer, const struct mapping *mapping);

/* Adds the parts of a mapping where `taken` has none. */
int layer_put_uncovered(struct layer_pool *pool, struct layer *layer, const struct mapping *mapping,
			const struct layer *taken);

/* Adds the parts of `from`'s mappings where the layer has none. */
int layer_fill(struct layer_pool *pool, struct layer *layer, struct layer *from);

void layer_pool_free(struct layer_pool *pool);
