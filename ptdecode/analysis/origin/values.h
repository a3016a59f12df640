/* SPDX-License-Identifier: MIT */
/*
 * Works out what can be known of addresses with no program data, by running a window's instructions on symbols. Each
 * value is a symbol plus a constant, so two accesses with one symbol either overlap or do not.
 *
 * It is done twice. The proven reading forgets what memory holds at every store that could have hit it. The likely
 * reading takes it that stores through other symbols went elsewhere, and includes the other threads.
 */
#pragma once

#include "ptdecode/analysis/origin/window.h"

/* A call of free or realloc, in the likely reading. */
struct release {
	size_t step;
	uint32_t symbol;
};

struct window_values {
	VEC(struct release) releases;
	uint8_t last_traits[X86_GENERAL_REGISTERS]; /* before the last step */
};

/* Fills in the accesses and traits of every step. 0 or -ENOMEM. */
int values_find(struct window *window, struct window_values *ret);

/* For one symbol. An unknown extent reaches upwards. */
static inline bool accesses_overlap(const struct access *a, const struct access *b)
{
	uint64_t distance = (uint64_t)b->offset - (uint64_t)a->offset;
	return (int64_t)distance >= 0 ? distance < a->size || a->size == UNKNOWN_EXTENT
				      : -distance < b->size || b->size == UNKNOWN_EXTENT;
}

/* For different symbols. */
static inline bool regions_may_overlap(enum memory_region a, enum memory_region b)
{
	return a == b || a <= REGION_NEAR_STACK || b <= REGION_NEAR_STACK;
}

static inline bool access_may_hit(const struct access *store, const struct access *place)
{
	if (!store->size)
		return false;
	if (store->symbol == place->symbol)
		return accesses_overlap(store, place);
	return store->size == UNKNOWN_EXTENT || regions_may_overlap(store->region, place->region);
}
