/* SPDX-License-Identifier: MIT */
/*
 * Zeroed memory for the engines' big tables, in huge pages where the kernel has them: most decodes are short and
 * cold, and would otherwise spend their time on page faults and TLB misses. Untouched pages but the first cost
 * nothing.
 */
#pragma once

#include <stddef.h>

#define HUGE_PAGE_SIZE ((size_t)2 << 20)

/* NULL when memory ran out. */
void *pages_alloc(size_t size);
void pages_free(void *pages, size_t size);

/* Asks for huge pages in memory from malloc() that has not been touched yet. */
void pages_prefer_huge(void *memory, size_t size);

/* For the start of a program: has the next megabytes of malloc(), in every thread, come from huge pages too. */
void pages_back_heap(void);

/* Hands out pieces that are all freed together. All zeroes is an empty one. */
struct arena {
	void *newest; /* each page starts with a pointer to the one before */
	size_t used;  /* of that page */
	size_t total;
};

/* Zeroed and 8-byte aligned. NULL when memory ran out or `size` is more than half a huge page. */
void *arena_alloc(struct arena *arena, size_t size);
void arena_free(struct arena *arena);
