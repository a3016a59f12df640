/* SPDX-License-Identifier: MIT */
#include "ptsoft/translate/announce.h"

#include <string.h>

#include "ptsoft/freestanding/number.h"
#include "ptsoft/freestanding/pages.h"
#include "ptsoft/freestanding/user_memory.h"

enum {
	BUCKETS = 4096,
	COPIES_AT_ONCE = 64,
	EQUAL_RUN = 32, /* of bytes that have not changed, which ends what is sent along with a change */
};

/* What ptd was last told that a page holds. */
struct page_copy {
	struct page_copy *next;
	uint64_t address;
	size_t size; /* it knows nothing of the rest */
	uint8_t bytes[PAGE_BYTES];
};

uint64_t last_announcement;
static struct page_copy *buckets[BUCKETS];
static bool has_copies;

static struct page_copy *copy_of(uint64_t page)
{
	static struct page_copy *unused, *unused_end;
	struct page_copy **bucket = &buckets[page / PAGE_BYTES % BUCKETS];
	for (struct page_copy *copy = *bucket; copy; copy = copy->next)
		if (copy->address == page)
			return copy;
	if (unused == unused_end) {
		unused = pages_allocate(COPIES_AT_ONCE * sizeof(*unused), PROT_READ | PROT_WRITE);
		unused_end = unused ? unused + COPIES_AT_ONCE : NULL;
		if (!unused)
			return NULL;
	}
	unused->address = page;
	unused->next = *bucket;
	has_copies = true;
	return *bucket = unused++;
}

static void forget_copies(uint64_t start, uint64_t end)
{
	uint64_t first = start / PAGE_BYTES, pages = has_copies ? MIN((end - start) / PAGE_BYTES, BUCKETS) : 0;
	for (uint64_t page = first; page < first + pages; page++)
		for (struct page_copy *copy = buckets[page % BUCKETS]; copy; copy = copy->next)
			if (copy->address >= start && copy->address < end)
				copy->size = 0;
}

void announce_forget(void)
{
	forget_copies(0, UINT64_MAX);
}

static void send(struct link *link, struct link_request *request)
{
	request->message.tsc = read_tsc();
	__atomic_store_n(&last_announcement, request->message.tsc, __ATOMIC_SEQ_CST);
	link_request(link, request);
}

void announce_file(struct link *link, struct region *region, int fd)
{
	char path[SOFT_MAX_TAIL];
	long length = fd < 0 ? 0 : descriptor_path(fd, path, sizeof(path));

	forget_copies(region->start, region->end);
	send(link, &(struct link_request){
			   .message = { .kind = fd < 0 ? SOFT_MAP_VDSO : SOFT_MAP_FILE,
					.map = { region->start, region->end - region->start, region->place.offset } },
			   .tail = path,
			   .tail_size = MAX(length, 0),
			   .fd = fd < 0 ? NULL : &fd,
		   });
	region->announced_at = last_announcement;
}

void announce_unmap(struct link *link, uint64_t start, uint64_t end)
{
	forget_copies(start, end);
	send(link, &(struct link_request){ .message = { .kind = SOFT_UNMAP, .map = { start, end - start, 0 } } });
}

/* A JIT writes a function at a time, so the changes near one that is about to run will soon be wanted too. */
static size_t last_change(const uint8_t *old, const uint8_t *new, size_t from, ptrdiff_t step, size_t size)
{
	size_t last = from;
	for (size_t at = from, equal = 0; at < size && equal < EQUAL_RUN; at += step, equal++) {
		if (old[at] != new[at]) {
			last = at;
			equal = 0;
		}
	}
	return last;
}

/* The part of a page that is in use. JITs fill the rest with one byte. */
static size_t used_size(const uint8_t *page)
{
	size_t size = PAGE_BYTES;
	while (size && page[size - 1] == page[PAGE_BYTES - 1])
		size--;
	return size;
}

static void announce_in_page(struct link *link, struct cache *cache, struct page_copy *copy, size_t offset,
			     const uint8_t *bytes, size_t size)
{
	size_t start = offset, end = offset + size, known_end = MIN(end, copy->size);
	while (start < known_end && copy->bytes[start] == bytes[start - offset])
		start++;
	if (start == end)
		return;

	uint8_t page[PAGE_BYTES];
	size_t readable = user_copy(page, (const void *)copy->address, PAGE_BYTES);
	memcpy(page + readable, copy->bytes + readable, PAGE_BYTES - readable);
	memcpy(page + offset, bytes, size);

	if (end > copy->size)
		end = MAX(end, used_size(page));
	else
		while (page[end - 1] == copy->bytes[end - 1])
			end--;
	if (end < copy->size)
		end = last_change(copy->bytes, page, end - 1, 1, copy->size) + 1;
	start = start < copy->size ? last_change(copy->bytes, page, start, -1, copy->size) : copy->size;

	/* Were those bytes changed back, an old translation would pass its check while ptd has the new ones. */
	if (start < copy->size)
		cache_invalidate(cache, copy->address + start, copy->address + MIN(end, copy->size));
	memcpy(copy->bytes + start, page + start, end - start);
	copy->size = MAX(copy->size, end);
	send(link, &(struct link_request){ .message = { .kind = SOFT_MAP_CODE, .map.start = copy->address + start },
					   .tail = page + start,
					   .tail_size = end - start });
}

bool announce_code(struct link *link, struct cache *cache, uint64_t address, const uint8_t *bytes, size_t size)
{
	for (size_t done = 0, part; done < size; done += part) {
		uint64_t page = PAGE_DOWN(address + done), offset = address + done - page;
		const struct region *region = code_region_at(page);
		part = MIN(size - done, PAGE_BYTES - offset);
		if (region->is_pristine)
			continue;
		struct page_copy *copy = copy_of(page);
		if (!copy)
			return false;
		announce_in_page(link, cache, copy, offset, bytes + done, part);
	}
	return true;
}
