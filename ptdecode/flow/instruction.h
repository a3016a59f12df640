/* SPDX-License-Identifier: MIT */
/* The size of an x86 instruction and what it does to the flow: all that decoding a trace needs of it. */
#pragma once

#include "ptdecode/flow/flow.h"

enum {
	MAX_INSTRUCTION_SIZE = 15
};

/* Whether the code names the branch's target. */
static inline bool branch_is_direct(uint8_t branch)
{
	return branch == FLOW_CONDITIONAL || branch == FLOW_JUMP || branch == FLOW_CALL;
}

/* Whether only the trace can say where the flow goes. */
static inline bool branch_uses_trace(uint8_t branch)
{
	return branch != FLOW_NO_BRANCH && branch != FLOW_JUMP && branch != FLOW_CALL;
}

struct instruction {
	uint8_t size;
	uint8_t branch;       /* enum flow_branch */
	int32_t displacement; /* of a direct branch, from its end */
};

/*
 * False for an instruction that is invalid or cut short, and for the few that packets other than TNT and TIP bind to,
 * such as a write to CR3. Those still get their size.
 */
bool instruction_decode(const uint8_t *bytes, size_t available, unsigned address_bits, struct instruction *ret);

/*
 * A quicker way past the common instructions that are no branch, in 64-bit code. Writes the sizes of up to `*count`,
 * sets that to their number, and returns their sum. It leaves more than MAX_INSTRUCTION_SIZE of the `available` bytes
 * if it takes any, and the sum is less than `limit`, which is not 0.
 */
size_t instructions_size_plain(const uint8_t *bytes, size_t available, size_t limit, uint8_t *ret_sizes, size_t *count);

/* For 64-bit code. `size` may reach past the instruction. */
bool instruction_writes_cr3(const uint8_t *bytes, size_t size);

/* Whether these `size` bytes, a whole instruction, are a PTWRITE. */
bool instruction_is_ptwrite(const uint8_t *bytes, size_t size, unsigned address_bits);

/* How many legacy and REX prefixes `bytes` starts with. */
size_t instruction_prefix_count(const uint8_t *bytes, size_t available, unsigned address_bits);

/* The displacement that a direct branch of `size` bytes ends with. */
int32_t instruction_displacement(const uint8_t *bytes, size_t size, unsigned address_bits);
