/* SPDX-License-Identifier: MIT */
/* Counts of values in bounded memory: exact below 128, and above that in buckets no wider than 1/64 of their start. */
#pragma once

#include "base/table.h"

#include <stdint.h>

enum {
	HISTOGRAM_PRECISION_BITS = 6
};

/* By bucket. All zeroes is an empty one. */
typedef VEC(uint64_t) histogram;

static inline size_t histogram_bucket(uint64_t value)
{
	int shift = MAX(63 - __builtin_clzll(value | 1) - HISTOGRAM_PRECISION_BITS, 0);
	return ((size_t)shift << HISTOGRAM_PRECISION_BITS) + (value >> shift);
}

/* The least value in a bucket. */
static inline uint64_t histogram_bucket_start(size_t bucket)
{
	size_t shift = MAX(bucket >> HISTOGRAM_PRECISION_BITS, 1U) - 1;
	return (uint64_t)(bucket - (shift << HISTOGRAM_PRECISION_BITS)) << shift;
}

/* False when memory ran out. */
static inline bool histogram_add(histogram *counts, uint64_t value, uint64_t times)
{
	uint64_t *count = TABLE_AT(counts, histogram_bucket(value));
	if (count)
		*count += times;
	return count;
}
