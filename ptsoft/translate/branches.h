/* SPDX-License-Identifier: MIT */
/*
 * The sequences that stand in for branches, and write their packets.
 *
 * A conditional branch costs a store and, when taken, an LEA. The packet for "taken" is stored at the top of its basic
 * block, so that the compare and the branch still fuse; falling through overwrites it later.
 *
 * A call is a real CALL, so that the CPU predicts its return. The address that it pushes, its landing, is then moved
 * to the encoder's return stack, and the program's own return address takes its place. A return pops the landing and
 * goes there with a real RET. The landing checks that the program returned to where it was called from: just then a
 * CPU would compress the return. Untraced code, and all code under noretcomp, has plain calls and returns instead,
 * which push and pop the program's address and jump.
 *
 * An indirect branch writes its TIP at the cursor and goes through a slot. The pad that matches moves the cursor on.
 *
 * In each sequence, whatever can fault comes before any change that a mark does not describe.
 */
#pragma once

#include "ptsoft/translate/builder.h"

void emit_conditional(struct code_builder *builder);
void emit_direct_jump(struct code_builder *builder, enum exit_kind kind, uint64_t target);
void emit_direct_call(struct code_builder *builder);
void emit_indirect_branch(struct code_builder *builder);
void emit_return(struct code_builder *builder);
void emit_ptwrite(struct code_builder *builder);

/* These two go on in whatever is written next, with the state as at the start of a superblock. */
void emit_call_entry(struct emitter *out);
void emit_pad(struct emitter *out, uint64_t address, enum slot_kind slot, uint32_t next_pad);

/* The program's return address for a call that pushed `landing`. */
uint64_t landing_return_address(uint64_t landing);
