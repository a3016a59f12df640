/* SPDX-License-Identifier: MIT */
#include "base/vec.h"

#include <string.h>

#include "base/macro.h"

bool vec_grow(void *items_pointer, size_t *capacity, size_t count, size_t extra, size_t item_size)
{
	size_t needed;
	if (__builtin_add_overflow(count, extra, &needed))
		return false;
	size_t grown = MAX(needed, MAX(2 * *capacity, 8));

	void *items;
	memcpy(&items, items_pointer, sizeof(items));
	items = reallocarray(items, grown, item_size);
	if (!items)
		return false;
	memcpy(items_pointer, &items, sizeof(items));
	*capacity = grown;
	return true;
}

bool bytes_append(byte_list *list, const void *bytes, size_t size)
{
	if (!VEC_RESERVE(list, size))
		return false;
	if (size)
		memcpy(list->items + list->count, bytes, size);
	list->count += size;
	return true;
}
