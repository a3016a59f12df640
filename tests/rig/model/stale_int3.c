// SPDX-License-Identifier: GPL-2.0
/*
 * A module of its own, which works around QEMU. The kernel patches live code by way of an INT3, and with a thread for
 * each CPU, QEMU sometimes keeps running its translation of that INT3 after the patch is complete. The kernel would
 * take it for a fatal error. This carries out the instruction that is really there.
 */
#include <linux/kdebug.h>
#include <linux/module.h>

#include <asm/text-patching.h>

#define NOP2_OPCODE 0x66
#define NOP5_OPCODE 0x0f
#define CLEAR_EAX_OPCODE 0x2e /* a five-byte XOR, which stands for a static call that returns 0 */

static int on_exception(struct notifier_block *block __always_unused, unsigned long kind, void *data)
{
	struct pt_regs *regs = ((struct die_args *)data)->regs;

	if (kind != DIE_INT3 || user_mode(regs))
		return NOTIFY_DONE;

	unsigned long ip = regs->ip - INT3_INSN_SIZE;
	const u8 *code = (const u8 *)ip;
	s32 distance;

	memcpy(&distance, code + 1, sizeof(distance));
	switch (code[0]) {
	case INT3_INSN_OPCODE: /* being patched again */
		regs->ip = ip;
		break;
	case NOP2_OPCODE:
		regs->ip = ip + JMP8_INSN_SIZE;
		break;
	case CLEAR_EAX_OPCODE:
		regs->ax = 0;
		fallthrough;
	case NOP5_OPCODE:
		regs->ip = ip + JMP32_INSN_SIZE;
		break;
	case JMP8_INSN_OPCODE:
		regs->ip = ip + JMP8_INSN_SIZE + (s8)distance;
		break;
	case JMP32_INSN_OPCODE:
		regs->ip = ip + JMP32_INSN_SIZE + distance;
		break;
	case CALL_INSN_OPCODE:
		int3_emulate_call(regs, ip + CALL_INSN_SIZE + distance);
		break;
	case RET_INSN_OPCODE:
		int3_emulate_ret(regs);
		break;
	default:
		return NOTIFY_DONE;
	}
	return NOTIFY_STOP;
}

static struct notifier_block notifier = { .notifier_call = on_exception };

static int __init stale_int3_init(void)
{
	return register_die_notifier(&notifier);
}

module_init(stale_int3_init);
MODULE_DESCRIPTION("Survives QEMU's stale translations of patched kernel code");
MODULE_LICENSE("GPL");
