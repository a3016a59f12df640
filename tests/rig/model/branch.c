// SPDX-License-Identifier: GPL-2.0
/* Just enough x86-64 decoding to tell branches apart. The CPU has already worked out where they go. */
#include <linux/ptrace.h>
#include <linux/string.h>
#include <linux/uaccess.h>

#include "model.h"

#define LONGEST_INSTRUCTION 15
#define PREFIX_REP 0xf3
#define REX_B BIT(0)
#define REX_W BIT(3)

struct instruction {
	u8 bytes[LONGEST_INSTRUCTION + 3]; /* zeroes follow, so that looking past the opcode is safe */
	unsigned int opcode_at;
	u8 rex;
	bool rep;
};

static void fetch(u64 ip, struct instruction *instruction)
{
	static const u8 legacy_prefixes[] = { 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, PREFIX_REP };
	const u8 __user *code = (const u8 __user *)ip;
	size_t in_page = min_t(size_t, LONGEST_INSTRUCTION, PAGE_SIZE - ip % PAGE_SIZE);

	/* If the next page is absent, the instruction does not reach into it. */
	*instruction = (struct instruction){};
	copy_from_user_nofault(instruction->bytes, code, in_page);
	if (in_page < LONGEST_INSTRUCTION)
		copy_from_user_nofault(instruction->bytes + in_page, code + in_page, LONGEST_INSTRUCTION - in_page);

	for (;; instruction->opcode_at++) {
		u8 byte = instruction->bytes[instruction->opcode_at];

		if ((byte & 0xf0) == 0x40)
			instruction->rex = byte;
		else if (memchr(legacy_prefixes, byte, sizeof(legacy_prefixes)))
			instruction->rep |= byte == PREFIX_REP;
		else
			return;
	}
}

static enum branch_kind classify(const u8 *opcode)
{
	switch (opcode[0]) {
	case 0x70 ... 0x7f: /* Jcc */
	case 0xe0 ... 0xe3: /* LOOPcc, JRCXZ */
		return BRANCH_CONDITIONAL;
	case 0x0f:
		return (opcode[1] & 0xf0) == 0x80 ? BRANCH_CONDITIONAL : BRANCH_NONE;
	case 0xe8:
		return BRANCH_DIRECT_CALL;
	case 0xe9:
	case 0xeb:
		return BRANCH_DIRECT_JUMP;
	case 0xc2:
	case 0xc3:
		return BRANCH_RETURN;
	case 0xca: /* far RET */
	case 0xcb:
	case 0xcf: /* IRET */
		return BRANCH_INDIRECT_JUMP;
	case 0xff:
		switch ((opcode[1] >> 3) & 7) {
		case 2:
			return BRANCH_INDIRECT_CALL;
		case 3 ... 5:
			return BRANCH_INDIRECT_JUMP;
		default:
			return BRANCH_NONE;
		}
	default:
		return BRANCH_NONE;
	}
}

struct branch branch_describe(u64 ip, const struct pt_regs *regs)
{
	struct instruction instruction;

	fetch(ip, &instruction);
	const u8 *opcode = instruction.bytes + instruction.opcode_at;
	struct branch branch = { .kind = classify(opcode), .target = regs->ip };

	if (branch.kind == BRANCH_CONDITIONAL)
		branch.after = ip + instruction.opcode_at + (opcode[0] == 0x0f ? 6 : 2);
	else if (branch.kind == BRANCH_DIRECT_CALL || branch.kind == BRANCH_INDIRECT_CALL)
		copy_from_user_nofault(&branch.after, (const void __user *)regs->sp, sizeof(branch.after));
	return branch;
}

unsigned int branch_ptwrite(struct pt_regs *regs, u64 *ret_payload, bool *ret_wide)
{
	const unsigned long by_number[] = { regs->ax,  regs->cx,  regs->dx,  regs->bx, regs->sp,  regs->bp,
					    regs->si,  regs->di,  regs->r8,  regs->r9, regs->r10, regs->r11,
					    regs->r12, regs->r13, regs->r14, regs->r15 };
	struct instruction instruction;

	fetch(regs->ip, &instruction);
	const u8 *opcode = instruction.bytes + instruction.opcode_at;

	/* F3 0F AE /4, with a register for its operand. */
	if (!instruction.rep || opcode[0] != 0x0f || opcode[1] != 0xae || (opcode[2] & 0xf8) != 0xe0)
		return 0;
	*ret_payload = by_number[(opcode[2] & 7) | (instruction.rex & REX_B) << 3];
	*ret_wide = instruction.rex & REX_W;
	return instruction.opcode_at + 3;
}
