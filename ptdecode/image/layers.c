/* SPDX-License-Identifier: MIT */
/* The tree is a treap: in order of address, and kept shallow by a random priority that is highest at the root. */
#include "ptdecode/image/layers.h"

#include <errno.h>

#include "ptdecode/image/image.h"

enum {
	NODES_PER_BLOCK = 1024
};

struct layer_node {
	uint64_t start, end;
	struct layer_node *lower, *higher;
	const struct mapping *mapping;
	uint32_t owner;
	uint32_t priority;
};

struct tree_edit {
	struct layer_pool *pool;
	uint32_t owner;
};

const struct mapping *layer_find(const struct layer *layer, uint64_t start, uint64_t end)
{
	const struct layer_node *found = NULL;
	for (const struct layer_node *node = layer ? layer->root : NULL; node && start < end;) {
		if (node->end <= start) {
			node = node->higher;
			continue;
		}
		if (node->start <= start)
			return node->mapping;
		found = node;
		node = node->lower;
	}
	return found && found->start < end ? found->mapping : NULL;
}

static struct layer_node *new_node(struct tree_edit edit, struct layer_node value)
{
	struct layer_pool *pool = edit.pool;
	if (!pool->free_nodes) {
		struct layer_node *block = calloc(NODES_PER_BLOCK, sizeof(*block));
		if (!block || !VEC_PUSH(&pool->blocks, block)) {
			free(block);
			pool->out_of_memory = true;
			return NULL;
		}
		pool->free_nodes = NODES_PER_BLOCK;
	}
	struct layer_node *node = *VEC_LAST(&pool->blocks) + --pool->free_nodes;
	*node = value;
	node->owner = edit.owner;
	return node;
}

static struct layer_node *writable(struct tree_edit edit, struct layer_node *node)
{
	return node->owner == edit.owner ? node : new_node(edit, *node) ?: node;
}

/* Divides a tree into the nodes that start before `address` and the others. */
static void split(struct tree_edit edit, struct layer_node *node, uint64_t address, struct layer_node **lower,
		  struct layer_node **higher)
{
	while (node) {
		node = writable(edit, node);
		if (node->start < address) {
			*lower = node;
			lower = &node->higher;
			node = node->higher;
		} else {
			*higher = node;
			higher = &node->lower;
			node = node->lower;
		}
	}
	*lower = *higher = NULL;
}

static struct layer_node *join(struct tree_edit edit, struct layer_node *lower, struct layer_node *higher)
{
	struct layer_node *root, **link = &root;
	while (lower && higher) {
		if (lower->priority > higher->priority) {
			*link = lower = writable(edit, lower);
			link = &lower->higher;
			lower = lower->higher;
		} else {
			*link = higher = writable(edit, higher);
			link = &higher->lower;
			higher = higher->lower;
		}
	}
	*link = lower ?: higher;
	return root;
}

/* Comes from where the mapping is in our memory, so that no trace can be made to unbalance the tree. */
static uint32_t priority_of(const struct mapping *mapping)
{
	uintptr_t place = (uintptr_t)mapping;
	unsigned priority;
	HASH_JEN(&place, sizeof(place), priority);
	return priority;
}

/* Replaces the mappings that start inside the new one. */
static int store(struct layer_pool *pool, struct layer *layer, const struct mapping *mapping)
{
	if (!mapping)
		return -ENOMEM;
	if (!layer->owner)
		layer->owner = ++pool->last_owner;
	struct tree_edit edit = { pool, layer->owner };
	struct layer_node *lower, *inside, *higher;
	struct layer_node *node = new_node(edit, (struct layer_node){ mapping->start, mapping->end, .mapping = mapping,
								      .priority = priority_of(mapping) });
	split(edit, layer->root, mapping->start, &lower, &inside);
	split(edit, inside, mapping->end, &inside, &higher);
	layer->root = join(edit, join(edit, lower, node), higher);
	return pool->out_of_memory ? -ENOMEM : 0;
}

static const struct mapping *part_of(const struct mapping *whole, uint64_t start, uint64_t end)
{
	return image_mapping(whole->image, start, end, whole->file_offset + (start - whole->start));
}

int layer_put(struct layer_pool *pool, struct layer *layer, const struct mapping *mapping)
{
	if (mapping->start >= mapping->end)
		return 0;
	const struct mapping *left = layer_find(layer, mapping->start, mapping->start + 1);
	const struct mapping *right = layer_find(layer, mapping->end - 1, mapping->end);
	if (left && left->start < mapping->start && store(pool, layer, part_of(left, left->start, mapping->start)) < 0)
		return -ENOMEM;
	if (right && right->end > mapping->end && store(pool, layer, part_of(right, mapping->end, right->end)) < 0)
		return -ENOMEM;
	return store(pool, layer, mapping);
}

int layer_put_uncovered(struct layer_pool *pool, struct layer *layer, const struct mapping *mapping,
			const struct layer *taken)
{
	for (uint64_t start = mapping->start; start < mapping->end;) {
		const struct mapping *cover = layer_find(taken, start, mapping->end);
		uint64_t end = cover ? cover->start : mapping->end;
		if (start < end && store(pool, layer, part_of(mapping, start, end)) < 0)
			return -ENOMEM;
		start = cover ? cover->end : end;
	}
	return 0;
}

int layer_fill(struct layer_pool *pool, struct layer *layer, struct layer *from)
{
	struct layer own = *layer;
	from->owner = 0;
	*layer = *from;
	for (const struct mapping *next = layer_find(&own, 0, UINT64_MAX); next;
	     next = layer_find(&own, next->end, UINT64_MAX))
		if (layer_put(pool, layer, next) < 0)
			return -ENOMEM;
	return 0;
}

void layer_pool_free(struct layer_pool *pool)
{
	VEC_FOREACH(block, &pool->blocks)
		free(*block);
	VEC_FREE(&pool->blocks);
}
