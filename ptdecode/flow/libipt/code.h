/* SPDX-License-Identifier: MIT */
/* Gives libipt the traced program's code, and turns the instructions that it decodes into blocks. */
#pragma once

#include <intel-pt.h>

#include "ptdecode/flow/core/block.h"

/* Code that was found near an address. libipt asks for every instruction, and finding it takes several searches. */
struct code_window {
	const struct space *space;
	const struct mapping *mapping;
	uint64_t start, size;
	const uint8_t *bytes;
};

struct code_reader {
	const struct space *const *space; /* follows the thread that is running */
	uint8_t address_bits;
	struct code_window windows[64];
};

/* NULL where nothing is mapped. */
const struct mapping *code_reader_find(struct code_reader *reader, uint64_t ip);
bool code_reader_has_apx(struct code_reader *reader, uint64_t ip);

/* A read_memory_callback_t, with a code_reader for its context. It refuses what libipt would size wrongly. */
int code_reader_read(uint8_t *buffer, size_t size, const struct pt_asid *asid, uint64_t ip, void *context);

uint8_t libipt_address_bits(enum pt_exec_mode mode);
void libipt_append_instruction(struct flow_block *draft, const struct pt_insn *insn);
