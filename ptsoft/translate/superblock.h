/* SPDX-License-Identifier: MIT */
/*
 * A superblock is a stretch of the program's code with one entry. It goes on past conditional branches and calls, and
 * is the unit of translation. It is read into a copy first, since other threads may be changing it.
 */
#pragma once

#include "ptsoft/translate/cache.h"
#include "ptsoft/translate/insn.h"

enum {
	MAX_SUPERBLOCK_INSNS = 96,
	INSN_COPY_BYTES = 16, /* a copy of a fixed size has no branches to mispredict */
};

#define VSYSCALL_PAGE 0xffffffffff600000ULL

struct superblock {
	uint64_t address;
	enum coverage coverage;
	bool is_volatile;     /* its code can change without a system call */
	bool asks_for_ptmark; /* its last instruction ends the request in ptmark.h */
	size_t size;
	size_t insn_count;
	struct insn insns[MAX_SUPERBLOCK_INSNS];
	uint8_t bytes[MAX_SUPERBLOCK_BYTES + INSN_COPY_BYTES];
};

/*
 * False when not even one instruction can be fetched; block->size then says how many of its bytes could. The caller
 * holds the lock on the regions.
 */
bool superblock_read(const struct soft_settings *settings, uint64_t address, struct superblock *block);
