/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/branch.h"

static Bool is_prefix(UChar byte)
{
	switch (byte) {
	case 0x26: /* segments, which double as branch hints and notrack */
	case 0x2e:
	case 0x36:
	case 0x3e:
	case 0x40 ... 0x4f: /* REX */
	case 0x64 ... 0x67: /* fs, gs, operand size, address size */
	case 0xf0:          /* lock */
	case 0xf2:          /* repne, bnd */
	case 0xf3:          /* rep */
		return True;
	default:
		return False;
	}
}

static UInt opcode_extension(UChar modrm)
{
	return modrm >> 3 & 7;
}

static enum branch_kind kind_of(const UChar *opcode)
{
	switch (opcode[0]) {
	case 0x0f:
		if (opcode[1] == 0x05) /* syscall */
			return KERNEL_ENTRY;
		return (opcode[1] & 0xf0) == 0x80 ? CONDITIONAL : NO_BRANCH;
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3: /* loop, jrcxz */
		return CONDITIONAL;
	case 0xc2:
	case 0xc3:
		return RETURN;
	case 0xca: /* far returns and iret are never compressed */
	case 0xcb:
	case 0xcf:
		return INDIRECT_JUMP;
	case 0xcc: /* int3, int n */
	case 0xcd:
		return KERNEL_ENTRY;
	case 0xe8:
		return DIRECT_CALL;
	case 0xe9:
	case 0xeb:
		return DIRECT_JUMP;
	case 0xf6:
	case 0xf7:
		return opcode_extension(opcode[1]) >= 6 ? DIVISION : NO_BRANCH;
	case 0xff:
		switch (opcode_extension(opcode[1])) {
		case 2:
			return INDIRECT_CALL;
		case 3 ... 5:
			return INDIRECT_JUMP;
		default:
			return NO_BRANCH;
		}
	default:
		return NO_BRANCH;
	}
}

struct branch branch_at(Addr address, UInt size)
{
	struct branch branch = { .next = address + size };
	const UChar *opcode = pointer_to(address);
	const UChar *end = opcode + size;
	while (opcode < end && is_prefix(*opcode))
		opcode++;
	if (opcode == end)
		return branch;

	branch.kind = kind_of(opcode);
	if (branch.kind == CONDITIONAL || branch.kind == DIRECT_JUMP || branch.kind == DIRECT_CALL) {
		Int displacement = end[-1] - (end[-1] & 0x80) * 2;
		if (end - opcode > (Word)sizeof(displacement))
			__builtin_memcpy(&displacement, end - sizeof(displacement), sizeof(displacement));
		branch.target = branch.next + displacement;
	}
	/* A call to the next instruction only fetches the IP, and stays off the return stack. */
	if (branch.kind == DIRECT_CALL && branch.target == branch.next)
		branch.kind = DIRECT_JUMP;
	return branch;
}
