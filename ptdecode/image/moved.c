/* SPDX-License-Identifier: MIT */
/*
 * Large programs copy their text to anonymous or huge pages, and put those where it was. A trace shows only that other
 * memory was mapped there, as it does when a JIT compiler gets the place of a library that was unloaded.
 */
#include <inttypes.h>

#include "ptdecode/image/image.h"

#define HUGE_PAGE_BYTES (2 * MIB)

/* Anonymous memory, or a file of hugetlbfs or memfd_create(), which has no name left and is not in the trace. */
static bool has_unknown_code(const struct image *image)
{
	return image->kind == IMAGE_ANONYMOUS ||
	       (image->kind == IMAGE_FILE && !image->is_in_trace && !image->link.link && !image->build_id.size &&
		strcmp(image_plain_path(image).text, image->recorded_path) != 0);
}

bool is_text_on_huge_pages(const struct mapping *old, const struct image *image, const struct code_change *change)
{
	if (!old || old->image->kind != IMAGE_FILE || has_unknown_code(old->image) || !has_unknown_code(image) ||
	    (change->start | change->size) % HUGE_PAGE_BYTES || change->start + HUGE_PAGE_BYTES <= old->start ||
	    change->start + change->size >= old->end + HUGE_PAGE_BYTES)
		return false;
	store_note(image->store,
		   store_text(image->store, "%s had its code replaced by huge pages: taking those to be a copy of it",
			      old->image->path));
	return true;
}

static bool has_same_bytes(const struct mapping *file, const struct code_change *change)
{
	uint64_t end = MIN(change->start + change->size, file->end);
	for (uint64_t address = change->start, size; address < end; address += size) {
		const uint8_t *bytes;
		size = mapping_code(file, address, &bytes);
		size = MIN(size, end - address);
		if (!size || memcmp(bytes, change->bytes + (address - change->start), size) != 0)
			return false;
	}
	return change->start >= file->start && change->start < end;
}

const struct mapping *file_beneath(const struct mapping *old)
{
	return !old || old->image->kind == IMAGE_FILE ? old : old->image->covers;
}

const struct mapping *mapping_with_names(const struct mapping *old, const struct code_change *change)
{
	if (old && old->image->covers && has_same_bytes(old->image->covers, change))
		return old->image->covers;
	return old && old->image->named_by->kind == IMAGE_FILE ? old : NULL;
}
