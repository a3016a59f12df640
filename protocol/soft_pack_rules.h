/* SPDX-License-Identifier: MIT */
/* What soft_pack() and its faster loops share. */
#pragma once

#include "base/macro.h"
#include "protocol/soft_pack.h"

#define EACH_BYTE(value) (0x0101010101010101ULL * (value))

enum {
	CYC = 0x03,
	IP_FORM_SHIFT = 5, /* forms 1, 2 and 3 carry 2, 4 and 6 bytes */

	/*
	 * A time that only branches follow cuts a TNT packet short. So, much as a CPU waits for that packet to fill, it
	 * is written only if the TSC or the count of branches has reached another multiple of these since the last one.
	 */
	NOTABLE_TICKS = 1024,
	NOTABLE_BRANCHES = 8,
};

static inline uint64_t load(const uint8_t *bytes, size_t size)
{
	uint64_t value = 0;
	__builtin_memcpy(&value, bytes, size);
	return value;
}

/* Writes eight bytes, and counts `size` of them. */
static inline uint8_t *put(uint8_t *out, uint64_t value, size_t size)
{
	__builtin_memcpy(out, &value, sizeof(value));
	return out + size;
}

static inline bool is_tnt(uint8_t opcode)
{
	return !(opcode & 1) & (opcode > LOOSE_EXTENDED);
}

/* The fewest cycles that get a CYC packet. */
static inline uint64_t least_cycles_of(const struct soft_settings *settings)
{
	return settings->cyc ? MAX((1ULL << settings->cyc_thresh) / 2, 1ULL) : UINT64_MAX;
}
