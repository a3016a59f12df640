/* SPDX-License-Identifier: MIT */
/* What the translation of one superblock knows as it goes, and the steps that all of its sequences share. */
#pragma once

#include "ptsoft/translate/emit.h"
#include "ptsoft/translate/superblock.h"

struct code_builder {
	struct emitter out;
	const struct superblock *block;
	struct mark *mark; /* the last */
	bool is_traced;
	bool compresses_returns;

	/* The instruction in hand. */
	uint64_t ip;
	const struct insn *insn;
	const uint8_t *bytes;

	/* Where control falls through to here, the outcomes of the branches since the last packet are a constant. */
	uint8_t tnt;
	bool has_own_r11;    /* as in struct mark */
	bool follows_return; /* with no conditional branch since */
};

static inline uint64_t next_ip(const struct code_builder *builder)
{
	return builder->ip + builder->insn->length;
}

struct mark *add_mark(struct code_builder *builder, enum mark_kind kind);

/* Records that the state here is the program's, just before `ip`. */
void mark_boundary(struct code_builder *builder);

/* Puts the program's value, or the cursor, into r11. */
void use_r11(struct code_builder *builder, bool programs_own);

/* Writes a TNT packet at the cursor, and leaves the cursor where it is. */
void emit_tnt(struct code_builder *builder, uint8_t tnt);

/* Writes the waiting branches as a packet, and moves the cursor past it. Leaves the cursor in r11. */
void commit_tnt(struct code_builder *builder);

/* Copies the instruction, with its operand adjusted for its new place. */
void emit_copy(struct code_builder *builder);

/* Borrows rcx, and loads the instruction's ModRM operand into it. Leaves the cursor in r11. */
void emit_operand_load(struct code_builder *builder, bool is_64_bit);

/* Ends a branch whose opcode has been written, with a rel32 to the translation of `target` or to an exit. */
void emit_link(struct code_builder *builder, enum exit_kind kind, uint64_t target);
