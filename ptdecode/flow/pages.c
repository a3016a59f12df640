/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/pages.h"

#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macro.h"

void *pages_alloc(size_t size)
{
	size = ALIGN_UP(size, HUGE_PAGE_SIZE);
	char *mapped = mmap(NULL, size + HUGE_PAGE_SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (mapped == MAP_FAILED)
		return NULL;

	size_t lead = ALIGN_UP((uintptr_t)mapped, HUGE_PAGE_SIZE) - (uintptr_t)mapped;
	if (lead)
		munmap(mapped, lead);
	munmap(mapped + lead + size, HUGE_PAGE_SIZE - lead);
	madvise(mapped + lead, size, MADV_HUGEPAGE);
	/* A page that is read before it is written takes two faults, and the second interrupts every other thread. */
	*(volatile char *)(mapped + lead) = 0;
	return mapped + lead;
}

void pages_free(void *pages, size_t size)
{
	if (pages)
		munmap(pages, ALIGN_UP(size, HUGE_PAGE_SIZE));
}

void pages_prefer_huge(void *memory, size_t size)
{
	size_t lead = ALIGN_UP((uintptr_t)memory, HUGE_PAGE_SIZE) - (uintptr_t)memory;
	if (size >= lead + HUGE_PAGE_SIZE)
		madvise((char *)memory + lead, (size - lead) / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE, MADV_HUGEPAGE);
}

void pages_back_heap(void)
{
	enum {
		HEAP_SIZE = 64 * HUGE_PAGE_SIZE
	};
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, HEAP_SIZE / 8);
	mallopt(M_TOP_PAD, HEAP_SIZE);

	/* This allocation makes the heap grow by M_TOP_PAD, which it keeps after the free(). */
	char *end = sbrk(0);
	void *volatile block = malloc(HUGE_PAGE_SIZE);
	free(block);
	pages_prefer_huge(end, (size_t)((char *)sbrk(0) - end));

	/* This is never used. Without it, all up to the first huge page would take a fault for each small one. */
	static void *volatile padding;
	padding = padding ?: malloc(ALIGN_UP((uintptr_t)end, HUGE_PAGE_SIZE) - (uintptr_t)end);
}

void *arena_alloc(struct arena *arena, size_t size)
{
	if (size > HUGE_PAGE_SIZE / 2)
		return NULL;
	size = ALIGN_UP(size, sizeof(void *));

	if (!arena->newest || arena->used + size > HUGE_PAGE_SIZE) {
		void **page = pages_alloc(HUGE_PAGE_SIZE);
		if (!page)
			return NULL;
		*page = arena->newest;
		*arena =
			(struct arena){ .newest = page, .used = sizeof(*page), .total = arena->total + HUGE_PAGE_SIZE };
	}
	arena->used += size;
	return (char *)arena->newest + arena->used - size;
}

void arena_free(struct arena *arena)
{
	for (void **page = arena->newest, **older; page; page = older) {
		older = *page;
		pages_free(page, HUGE_PAGE_SIZE);
	}
	*arena = (struct arena){ 0 };
}
