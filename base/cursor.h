/* SPDX-License-Identifier: MIT */
/* Reads untrusted bytes. Reading past the end yields zeroes and sets `overrun`, so one check can follow many reads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/macro.h"

struct cursor {
	const uint8_t *next;
	size_t left;
	bool overrun;
};

/* The next `size` bytes as a cursor of their own, which is shorter when there are not that many. */
static inline struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
	cursor->overrun |= size > cursor->left;
	struct cursor part = { cursor->next, MIN(size, cursor->left), cursor->overrun };
	cursor->next += part.left;
	cursor->left -= part.left;
	return part;
}

static inline struct cursor cursor_slice(struct cursor whole, uint64_t offset, uint64_t size)
{
	cursor_take(&whole, offset);
	return cursor_take(&whole, size);
}

static inline bool cursor_read(struct cursor *cursor, void *ret, size_t size)
{
	struct cursor part = cursor_take(cursor, size);
	memset(ret, 0, size);
	if (part.left)
		memcpy(ret, part.next, part.left);
	return !part.overrun;
}

#define CURSOR_READ(cursor, type)                                 \
	({                                                        \
		type cursor_value;                                \
		cursor_read(cursor, &cursor_value, sizeof(type)); \
		cursor_value;                                     \
	})

/* The text up to the next NUL, which is passed over; "" when there is none. */
static inline const char *cursor_text(struct cursor *cursor)
{
	size_t length = cursor->left ? strnlen((const char *)cursor->next, cursor->left) : 0;
	struct cursor text = cursor_take(cursor, length + 1);
	return text.overrun ? "" : (const char *)text.next;
}
