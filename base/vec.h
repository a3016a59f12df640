/* SPDX-License-Identifier: MIT */
/* A growable array. All zeroes is an empty one. Growing moves the items. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define VEC(type)                    \
	struct {                     \
		typeof(type) *items; \
		size_t count;        \
		size_t capacity;     \
	}

bool vec_grow(void *items_pointer, size_t *capacity, size_t count, size_t extra, size_t item_size);

/* Makes room for `extra` more items. False when memory ran out, with the vector unchanged. */
#define VEC_RESERVE(vec, extra)                       \
	((vec)->capacity - (vec)->count >= (extra) || \
	 vec_grow(&(vec)->items, &(vec)->capacity, (vec)->count, (extra), sizeof(*(vec)->items)))

/* Appends a value. False when memory ran out. */
#define VEC_PUSH(vec, ...) (VEC_RESERVE(vec, 1) && ((vec)->items[(vec)->count++] = (__VA_ARGS__), true))

#define VEC_LAST(vec) (&(vec)->items[(vec)->count - 1])

#define VEC_FOREACH(item, vec) \
	for (__auto_type(item) = (vec)->items; (item) && (item) < (vec)->items + (vec)->count; (item)++)

#define VEC_SORT(vec, compare) \
	((vec)->count ? qsort((vec)->items, (vec)->count, sizeof(*(vec)->items), (compare)) : (void)0)

#define VEC_FREE(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)

typedef VEC(uint8_t) byte_list;

/* False when memory ran out. */
bool bytes_append(byte_list *list, const void *bytes, size_t size);
