/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/regions.h"

#include <string.h>

#include "ptsoft/freestanding/pages.h"
#include "ptsoft/freestanding/syscall.h"

enum {
	FIRST_CAPACITY = 1024
};

/* Ascending and apart. */
static struct region first_regions[FIRST_CAPACITY], *regions = first_regions;
static size_t count, capacity = FIRST_CAPACITY;
static bool distrusts_all;

static size_t index_from(uint64_t address)
{
	size_t low = 0, high = count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (regions[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct region *region_from(uint64_t address)
{
	size_t index = index_from(address);
	return index < count ? &regions[index] : NULL;
}

const struct region *code_region_at(uint64_t address)
{
	const struct region *region = region_from(address);
	return region && region->start <= address && region->is_executable ? region : NULL;
}

static bool insert(size_t index, struct region region)
{
	if (count == capacity) {
		struct region *larger = pages_allocate(2 * capacity * sizeof(*regions), PROT_READ | PROT_WRITE);
		if (!larger)
			return false;
		memcpy(larger, regions, count * sizeof(*regions));
		if (regions != first_regions)
			SYSCALL(SYS_munmap, regions, capacity * sizeof(*regions));
		regions = larger;
		capacity *= 2;
	}
	for (size_t i = count++; i > index; i--)
		regions[i] = regions[i - 1];
	regions[index] = region;
	return true;
}

static struct region part_of(struct region region, uint64_t start, uint64_t end)
{
	if (region.place.inode)
		region.place.offset += start - region.start;
	region.start = start;
	region.end = end;
	return region;
}

static bool split_at(uint64_t address)
{
	size_t index = index_from(address);
	if (index == count || regions[index].start >= address)
		return true;
	if (!insert(index + 1, part_of(regions[index], address, regions[index].end)))
		return false;
	regions[index].end = address;
	return true;
}

bool regions_remove(uint64_t start, uint64_t end)
{
	if (!split_at(start) || !split_at(end))
		return false;
	size_t first = index_from(start), after = index_from(end);
	if (after > first)
		memmove(regions + first, regions + after, (count - after) * sizeof(*regions));
	count -= after - first;
	return true;
}

/* A JIT that changes the protection of single pages must not leave a region behind for each. */
static void merge_with_next(size_t index)
{
	if (index + 1 >= count)
		return;
	struct region *a = &regions[index], *b = a + 1;
	if (a->end != b->start || a->place.inode || b->place.inode || a->is_executable != b->is_executable ||
	    a->is_writable != b->is_writable || a->is_shared != b->is_shared || a->is_pristine != b->is_pristine)
		return;
	a->end = b->end;
	memmove(b, b + 1, (--count - index - 1) * sizeof(*regions));
}

bool regions_put(struct region region)
{
	if (!regions_remove(region.start, region.end))
		return false;
	if (!region.is_executable && !region.is_shared && !region.place.inode)
		return true;
	region.is_shared |= distrusts_all;
	region.is_pristine &= !region_is_volatile(&region);
	size_t index = index_from(region.start);
	if (!insert(index, region))
		return false;
	merge_with_next(index);
	if (index)
		merge_with_next(index - 1);
	return true;
}

bool regions_protect(uint64_t start, uint64_t end, int protection)
{
	while (start < end) {
		const struct region *known = region_from(start);
		struct region part = { .start = start, .end = known ? MIN(known->start, end) : end };
		if (known && known->start <= start)
			part = part_of(*known, start, MIN(known->end, end));
		part.is_executable = protection & PROT_EXEC;
		part.is_writable = protection & PROT_WRITE;
		if (!regions_put(part))
			return false;
		start = part.end;
	}
	return true;
}

bool regions_distrust(void)
{
	if (distrusts_all)
		return false;
	distrusts_all = true;
	for (size_t i = 0; i < count; i++) {
		regions[i].is_shared = true;
		regions[i].is_pristine = false;
	}
	return true;
}
