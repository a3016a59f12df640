/* SPDX-License-Identifier: MIT */
/* As much of an x86-64 instruction as it takes to copy it: its length, its operand's place, and how it branches. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	INSN_MAX_LENGTH = 15,
	REX_B = 1,
	REX_X = 2,
	REX_R = 4,
	REX_W = 8,
};

enum insn_kind {
	INSN_ORDINARY,
	INSN_PTWRITE,
	INSN_CONDITIONAL,
	INSN_LOOP, /* LOOP and JRCXZ, which have only a short form */
	INSN_CALL,
	INSN_INDIRECT_CALL,

	/* The code that follows one of these may never run. */
	INSN_JUMP,
	INSN_INDIRECT_JUMP,
	INSN_RETURN,
	INSN_FAULTING, /* UD2, HLT and the like */
	INSN_INVALID,  /* its length is a guess */
	INSN_SYSCALL,
	INSN_BREAKPOINT, /* INT3 and INT1 */
	INSN_XBEGIN,
	INSN_USES_GS,
	INSN_FAR, /* may change the code segment, or makes a 32-bit system call */
	INSN_APX,
};

enum insn_encoding {
	ENCODING_LEGACY,
	ENCODING_VEX_2,
	ENCODING_VEX_3, /* and XOP and EVEX, which have the bits X and B in the same place */
};

struct insn {
	uint8_t length;
	uint8_t kind;
	uint8_t encoding;
	uint8_t opcode;       /* its last byte */
	uint8_t rex;          /* REX_*, from whichever prefix has them */
	uint8_t rex_at;       /* the offset of that byte, plus 1; 0 for none */
	uint8_t modrm_at;     /* 0 for none */
	uint8_t vvvv;         /* the register that a VEX prefix names, or 0 */
	bool uses_fs;         /* has that segment prefix */
	bool short_address;   /* has the address-size prefix */
	bool may_name_r11;    /* true too for other registers of that number */
	bool is_rip_relative; /* the displacement follows the ModRM byte */
	int32_t displacement; /* of that operand or of a branch, from the end; for a return, the bytes it pops */
};

/* False when the instruction is longer than `size`. */
bool insn_decode(const uint8_t *bytes, size_t size, struct insn *ret);
