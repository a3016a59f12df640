/* SPDX-License-Identifier: MIT */
/* A limit on how often something may happen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zeroes is one under which nothing has happened yet. */
struct rate_limit {
	uint64_t start, count;
};

/* Counts one event. Allows `burst` of them, or any number for 0, in the `interval` nanoseconds from the first. */
bool rate_allows(struct rate_limit *rate, uint64_t burst, uint64_t interval);
