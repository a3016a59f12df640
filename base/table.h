/* SPDX-License-Identifier: MIT */
/* A VEC as a table beside things that have a dense index: entries come into being, zeroed, when first asked for. */
#pragma once

#include <string.h>

#include "base/macro.h"
#include "base/vec.h"

/* A pointer to the entry, good until the table next grows. NULL when memory ran out. */
#define TABLE_AT(vec, index)                                                                                         \
	({                                                                                                           \
		size_t wanted = (index);                                                                             \
		if (UNLIKELY(wanted >= (vec)->count) && VEC_RESERVE(vec, wanted + 1 - (vec)->count)) {               \
			memset((vec)->items + (vec)->count, 0, (wanted + 1 - (vec)->count) * sizeof(*(vec)->items)); \
			(vec)->count = wanted + 1;                                                                   \
		}                                                                                                    \
		LIKELY(wanted < (vec)->count) ? &(vec)->items[wanted] : NULL;                                        \
	})
