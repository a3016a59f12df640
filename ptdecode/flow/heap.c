/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/heap.h"

static bool is_before(const struct heap_entry *a, const struct heap_entry *b)
{
	return a->time != b->time ? a->time < b->time : a->rank < b->rank;
}

bool heap_push(time_heap *heap, struct heap_entry entry)
{
	if (!VEC_RESERVE(heap, 1))
		return false;
	size_t hole = heap->count++;
	for (; hole && is_before(&entry, &heap->items[(hole - 1) / 2]); hole = (hole - 1) / 2)
		heap->items[hole] = heap->items[(hole - 1) / 2];
	heap->items[hole] = entry;
	return true;
}

struct heap_entry heap_pop(time_heap *heap)
{
	struct heap_entry earliest = heap->items[0], last = heap->items[--heap->count];
	size_t hole = 0;
	for (size_t child = 1; child < heap->count; hole = child, child = 2 * hole + 1) {
		if (child + 1 < heap->count && is_before(&heap->items[child + 1], &heap->items[child]))
			child++;
		if (!is_before(&heap->items[child], &last))
			break;
		heap->items[hole] = heap->items[child];
	}
	heap->items[hole] = last;
	return earliest;
}
