/* SPDX-License-Identifier: MIT */
/* A priority queue that yields the earliest time first and, among equal times, the lowest rank. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

struct heap_entry {
	uint64_t time;
	uint64_t rank;
	void *item;
};

/* items[0] is the earliest. */
typedef VEC(struct heap_entry) time_heap;

/* False when memory ran out. */
bool heap_push(time_heap *heap, struct heap_entry entry);
struct heap_entry heap_pop(time_heap *heap);
