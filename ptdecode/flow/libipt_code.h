/* SPDX-License-Identifier: MIT */
/* Code on its way to libipt, and instructions on their way back. */
#pragma once

#include <intel-pt.h>

#include "ptdecode/flow/block.h"

struct code_reader {
	const struct space *const *space; /* follows the thread that is running */
	uint8_t address_bits;

	const struct space *cached_space;
	const struct mapping *cached_mapping;
};

/* NULL where nothing is mapped. */
const struct mapping *code_reader_find(struct code_reader *reader, uint64_t ip);
bool code_reader_has(struct code_reader *reader, uint64_t ip);
bool code_reader_has_apx(struct code_reader *reader, uint64_t ip);

/* A read_memory_callback_t, with a code_reader for its context. It refuses what libipt would size wrongly. */
int code_reader_read(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *context);

uint8_t libipt_address_bits(enum pt_exec_mode mode);
void libipt_append_instruction(struct flow_block *draft, const struct pt_insn *insn);
