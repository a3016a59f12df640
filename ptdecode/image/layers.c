/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/layers.h"

#include <errno.h>

#include "ptdecode/image/image.h"
#include "ptdecode/input/search.h"

enum {
	MAX_DEPTH = 32
};

/* The index of the first entry that ends after `address`. */
static size_t first_after(const struct layer *layer, uint64_t address)
{
	size_t index = COUNT_UP_TO(layer->entries.items, layer->entries.count, start, address);
	return index && layer->entries.items[index - 1].mapping->end > address ? index - 1 : index;
}

const struct mapping *layer_find(const struct layer *layer, uint64_t start, uint64_t end)
{
	const struct mapping *found = NULL;
	for (; layer && start < end; layer = layer->beneath) {
		size_t index = first_after(layer, start);
		if (index < layer->entries.count && layer->entries.items[index].start < end) {
			found = layer->entries.items[index].mapping;
			end = found->start;
		}
	}
	return found;
}

/* Replaces the entries that the mapping overlaps. */
static int store(struct layer *layer, const struct mapping *mapping)
{
	if (!mapping || !VEC_RESERVE(&layer->entries, 1))
		return -ENOMEM;
	struct layer_entry *entries = layer->entries.items;
	size_t first = first_after(layer, mapping->start), last = first;
	while (last < layer->entries.count && entries[last].start < mapping->end)
		last++;
	memmove(&entries[first + 1], &entries[last], (layer->entries.count - last) * sizeof(*entries));
	entries[first] = (struct layer_entry){ mapping->start, mapping };
	layer->entries.count = layer->entries.count + 1 - (last - first);
	return 0;
}

static int store_part(struct layer *layer, const struct mapping *whole, uint64_t start, uint64_t end)
{
	return store(layer, image_mapping(whole->image, start, end, whole->file_offset + (start - whole->start)));
}

int layer_put(struct layer *layer, const struct mapping *mapping)
{
	const struct mapping *left = layer_find(layer, mapping->start, mapping->start + 1);
	const struct mapping *right = layer_find(layer, mapping->end - 1, mapping->end);
	if (left && left->start < mapping->start && store_part(layer, left, left->start, mapping->start) < 0)
		return -ENOMEM;
	if (right && right->end > mapping->end && store_part(layer, right, mapping->end, right->end) < 0)
		return -ENOMEM;
	return store(layer, mapping);
}

int layer_fill(struct layer *layer, const struct layer *from)
{
	for (const struct mapping *next = layer_find(from, 0, UINT64_MAX); next;
	     next = layer_find(from, next->end, UINT64_MAX))
		if (!layer_find(layer, next->start, next->end) && store(layer, next) < 0)
			return -ENOMEM;
	return 0;
}

int layer_cover(struct layer *layer, const struct layer *beneath)
{
	if (beneath->depth == MAX_DEPTH)
		return layer_fill(layer, beneath);
	layer->beneath = beneath;
	layer->depth = beneath->depth + 1;
	return 0;
}

void layer_free(struct layer *layer)
{
	VEC_FREE(&layer->entries);
}
