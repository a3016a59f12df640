/* SPDX-License-Identifier: MIT */
#pragma once

#include <stddef.h>

/* How many of `items`, which ascend by `field`, have a `field` of at most `key`. */
#define COUNT_UP_TO(items, count, field, key)                                  \
	({                                                                     \
		size_t search_low = 0, search_high = (count);                  \
		while (search_low < search_high) {                             \
			size_t search_middle = (search_low + search_high) / 2; \
			if ((items)[search_middle].field <= (key))             \
				search_low = search_middle + 1;                \
			else                                                   \
				search_high = search_middle;                   \
		}                                                              \
		search_low;                                                    \
	})
