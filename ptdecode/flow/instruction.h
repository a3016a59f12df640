/* SPDX-License-Identifier: MIT */
/* The size of an x86 instruction and what it does to the flow: all that decoding a trace needs of it. */
#pragma once

#include "ptdecode/flow/flow.h"

enum {
	MAX_INSTRUCTION_SIZE = 15
};

struct instruction {
	uint8_t size;
	uint8_t branch;       /* enum flow_branch */
	int32_t displacement; /* of a direct branch, from its end */
};

/*
 * For the fast engine. False for an instruction that is invalid, cut short, or one of the few that packets other than
 * TNT and TIP bind to, such as a write to CR3.
 */
bool instruction_decode(const uint8_t *bytes, size_t available, unsigned address_bits, struct instruction *ret);

/* How many legacy and REX prefixes `bytes` starts with. */
size_t instruction_prefix_count(const uint8_t *bytes, size_t available, unsigned address_bits);

/* The displacement that a direct branch of `size` bytes ends with. */
int32_t instruction_displacement(const uint8_t *bytes, size_t size, unsigned address_bits);
