/* SPDX-License-Identifier: MIT */
#include "ptdecode/image/generated.h"

#include "ptdecode/image/image.h"

enum {
	MARGIN = 14 /* an instruction has at most 15 bytes */
};

/* `patched` is the file whose code the change lies in, or NULL. */
static bool read_neighbour(const struct layer *layer, const struct image *patched, uint64_t address, uint8_t *ret)
{
	const struct mapping *mapping = layer_find(layer, address, address + 1);
	const uint8_t *code;
	if (!mapping || (mapping->image->kind != IMAGE_GENERATED && mapping->image != patched) ||
	    !mapping_code(mapping, address, &code))
		return false;
	*ret = *code;
	return true;
}

const struct mapping *generated_mapping(struct image_store *store, const struct trace *trace, const struct layer *layer,
					const struct code_change *change)
{
	const struct mapping *old = mapping_with_names(layer_find(layer, change->start, change->start + 1), change);
	struct image *patched = old ? old->image->named_by : NULL;
	AUTO(freep) uint8_t *buffer = malloc(change->size + 2 * MARGIN);
	if (!buffer)
		return NULL;

	uint8_t *bytes = memcpy(buffer + MARGIN, change->bytes, change->size);
	uint64_t end = change->start + change->size;
	size_t before = 0, after = 0;
	while (before < MIN(MARGIN, change->start) &&
	       read_neighbour(layer, patched, change->start - before - 1, bytes - before - 1))
		before++;
	while (after < MARGIN && read_neighbour(layer, patched, end + after, bytes + change->size + after))
		after++;

	struct code_change wider = *change;
	wider.start -= before;
	wider.bytes = bytes - before;
	wider.size += before + after;
	struct image *image = image_for_change(store, trace, &wider);
	if (!image)
		return NULL;

	/* Code that a program has patched or moved keeps the names and lines of the file that it lies in. */
	if (patched) {
		image_file(old->image);
		image->named_by = patched;
		image->path = patched->path;
		image->base = wider.start - old->bias;
	}
	return image_mapping(image, wider.start, end, 0);
}
