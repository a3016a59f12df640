/* SPDX-License-Identifier: MIT */
/* How much one trace may hold. Each bounds the memory or the time that a file can cost; see docs/reliability.md. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macro.h"

enum {
	LIMIT_EVENTS = 4096,
	LIMIT_EVENT_IDS = 1 << 20,
	LIMIT_RINGS = 1 << 18,
	LIMIT_THREADS = 1 << 20,
	LIMIT_EMBEDDED_NAMES = 1 << 16,
	LIMIT_MAPPINGS = 1 << 21,
	LIMIT_OVERLAPS = 1 << 24, /* of a new mapping with an older one */
	LIMIT_KERNEL_PATCHES = 1 << 18,
	LIMIT_RECORDS = 1 << 24,

	LIMIT_UNPACKED_RATIO = 1000, /* decompressed to compressed size; applies past LIMIT_UNPACKED_FREELY */
};

#define LIMIT_UNPACKED_FREELY (256 * MIB)
#define LIMIT_COPIED_BYTES (1024 * GIB)
#define LIMIT_EMBEDDED_FILE_BYTES (64 * GIB)

static inline bool exceeds_compression_ratio(uint64_t compressed, uint64_t decompressed)
{
	return decompressed > LIMIT_UNPACKED_FREELY && decompressed / LIMIT_UNPACKED_RATIO > compressed;
}
