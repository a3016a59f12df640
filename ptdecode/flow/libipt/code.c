/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/libipt/code.h"

#include <string.h>

#include "base/macro.h"
#include "ptdecode/flow/instruction.h"

enum {
	WINDOW_SPACING = 4096
};

static struct code_window window_at(const struct space *space, const struct mapping *mapping, uint64_t start)
{
	struct code_window window = { .space = space, .mapping = mapping, .start = start };
	if (mapping)
		window.size = MIN(mapping_code(mapping, start, &window.bytes), mapping->end - start);
	return window;
}

/* Its size is 0 when there is no code at `ip`. */
static inline const struct code_window *find_window(struct code_reader *reader, uint64_t ip)
{
	struct code_window *window = &reader->windows[ip / WINDOW_SPACING % ARRAY_LENGTH(reader->windows)];
	const struct space *space = *reader->space;
	if (LIKELY(window->space == space && ip - window->start < window->size))
		return window;
	const struct mapping *mapping = space_find(space, ip);
	*window = window_at(space, mapping, mapping ? MAX(ip - ip % WINDOW_SPACING, mapping->start) : ip);
	if (ip - window->start >= window->size)
		*window = window_at(space, mapping, ip);
	return window;
}

const struct mapping *code_reader_find(struct code_reader *reader, uint64_t ip)
{
	return find_window(reader, ip)->mapping;
}

static inline size_t find_code(struct code_reader *reader, uint64_t ip, const uint8_t **ret_bytes)
{
	const struct code_window *window = find_window(reader, ip);
	*ret_bytes = window->size ? window->bytes + (ip - window->start) : NULL;
	return window->size - (ip - window->start);
}

/* An instruction may lie across two windows. Returns how many bytes could be had. */
static size_t copy_code(struct code_reader *reader, uint64_t ip, uint8_t *buffer, size_t size)
{
	const uint8_t *bytes;
	if (size == MAX_INSTRUCTION_SIZE && find_code(reader, ip, &bytes) >= size) {
		memcpy(buffer, bytes, MAX_INSTRUCTION_SIZE);
		return size;
	}
	size_t done = 0;
	for (size_t step; done < size && (step = MIN(find_code(reader, ip + done, &bytes), size - done)); done += step)
		memcpy(buffer + done, bytes, step);
	return done;
}

static bool is_apx(const uint8_t *bytes, size_t size)
{
	enum {
		REX2 = 0xd5,
		EVEX = 0x62,
		PROMOTED_LEGACY_MAP = 4
	};
	size_t at = instruction_prefix_count(bytes, size, 64);
	return size - at >= 2 &&
	       (bytes[at] == REX2 || (bytes[at] == EVEX && (bytes[at + 1] & 7) == PROMOTED_LEGACY_MAP));
}

bool code_reader_has_apx(struct code_reader *reader, uint64_t ip)
{
	uint8_t bytes[MAX_INSTRUCTION_SIZE];
	return reader->address_bits == 64 && is_apx(bytes, copy_code(reader, ip, bytes, sizeof(bytes)));
}

/* FRED's ERETU and ERETS are far returns that libipt 2.0.5 does not know: show it an IRET of the same size. */
static void disguise_fred_return(uint8_t *bytes, size_t size)
{
	static const uint8_t opcode[] = { 0x0f, 0x01, 0xca }, padded_iret[] = { 0x2e, 0x48, 0xcf };
	if (size > sizeof(opcode) && (bytes[0] == 0xf2 || bytes[0] == 0xf3) &&
	    memcmp(bytes + 1, opcode, sizeof(opcode)) == 0)
		memcpy(bytes + 1, padded_iret, sizeof(padded_iret));
}

int code_reader_read(uint8_t *buffer, size_t size, const struct pt_asid *asid UNUSED, uint64_t ip, void *context)
{
	struct code_reader *reader = context;
	size_t done = copy_code(reader, ip, buffer, size);
	if (!done)
		return -pte_nomap;
	if (reader->address_bits != 64)
		return (int)done;

	disguise_fred_return(buffer, done);
	return is_apx(buffer, done) ? -pte_bad_insn : (int)done;
}

uint8_t libipt_address_bits(enum pt_exec_mode mode)
{
	return mode == ptem_16bit ? 16 : mode == ptem_32bit ? 32 : 64;
}

static uint8_t branch_of(const struct pt_insn *insn, unsigned address_bits)
{
	bool is_indirect = false;
	if (insn->iclass == ptic_call || insn->iclass == ptic_jump)
		is_indirect = insn->raw[instruction_prefix_count(insn->raw, insn->size - 1U, address_bits)] == 0xff;

	switch (insn->iclass) {
	case ptic_cond_jump:
		return FLOW_CONDITIONAL;
	case ptic_jump:
		return is_indirect ? FLOW_INDIRECT_JUMP : FLOW_JUMP;
	case ptic_call:
		return is_indirect ? FLOW_INDIRECT_CALL : FLOW_CALL;
	case ptic_return:
		return FLOW_RETURN;
	case ptic_other:
	case ptic_ptwrite:
		return FLOW_NO_BRANCH;
	default:
		return FLOW_FAR;
	}
}

void libipt_append_instruction(struct flow_block *draft, const struct pt_insn *insn)
{
	draft_append(draft, insn->size);
	draft->branch = branch_of(insn, draft->address_bits);
	if (branch_is_direct(draft->branch))
		draft->target =
			draft->end + (uint64_t)instruction_displacement(insn->raw, insn->size, draft->address_bits);
}
