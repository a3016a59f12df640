/* SPDX-License-Identifier: MIT */
/*
 * true-slice PROGRAM [ARGUMENT...]: single-steps a PIE program from its entry to its fault, and prints the instructions
 * that the bad operand really came from. It reads every address from the registers, so it guesses nothing.
 *
 * Each line is "value OFFSET" or, for what made the address of a load on the way, "pointer OFFSET". An instruction in a
 * library counts as the program's call into it. The calls that the value was passed to or returned from are listed too.
 */
#include <Zydis/Zydis.h>
#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	MAX_STEPS = 1 << 18,
	MAX_RANGES = 8,
	PROGRAM_SIZE = 1 << 20,
	VECTOR_BYTES = 64,
};

/* Registers have addresses too, beneath any memory. */
struct range {
	uint64_t start, size;
};

struct ranges {
	struct range items[MAX_RANGES];
	int count;
};

static struct step {
	uint64_t ip;
	struct ranges reads, writes, address;
	int caller; /* the step that called its function */
	bool is_call, is_return, is_move;
	unsigned listed;
} steps[MAX_STEPS];

static uint64_t base;

static void add(struct ranges *ranges, uint64_t start, uint64_t size)
{
	if (ranges->count < MAX_RANGES && start && size)
		ranges->items[ranges->count++] = (struct range){ start, size };
}

static ZydisRegister whole(ZydisRegister name)
{
	return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
}

static uint64_t register_address(ZydisRegister name)
{
	ZydisRegisterClass class = ZydisRegisterGetClass(whole(name));
	if ((class != ZYDIS_REGCLASS_GPR64 && class != ZYDIS_REGCLASS_ZMM) || whole(name) == ZYDIS_REGISTER_RSP)
		return 0;
	return (uint64_t)whole(name) * VECTOR_BYTES + (name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH);
}

static uint64_t value_of(const struct user_regs_struct *r, ZydisRegister name)
{
	const uint64_t values[] = { r->rax, r->rcx, r->rdx, r->rbx, r->rsp, r->rbp, r->rsi, r->rdi,
				    r->r8,  r->r9,  r->r10, r->r11, r->r12, r->r13, r->r14, r->r15 };
	return ZydisRegisterGetClass(name) == ZYDIS_REGCLASS_GPR64 ? values[name - ZYDIS_REGISTER_RAX] : 0;
}

static void add_memory(struct step *step, const ZydisDecodedInstruction *instruction,
		       const ZydisDecodedOperand *operand, const struct user_regs_struct *r)
{
	const ZydisDecodedOperandMem *memory = &operand->mem;
	struct ranges *parts = memory->type == ZYDIS_MEMOP_TYPE_AGEN ? &step->reads : &step->address;
	add(parts, register_address(memory->base), 8);
	add(parts, register_address(memory->index), 8);

	uint64_t address = value_of(r, memory->base) + value_of(r, memory->index) * memory->scale + memory->disp.value;
	address += memory->base == ZYDIS_REGISTER_RIP ? r->rip + instruction->length : 0;
	address += memory->segment == ZYDIS_REGISTER_FS ? r->fs_base : 0;
	if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ)
		add(&step->reads, address, operand->size / 8);
	if (operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN && memory->base == ZYDIS_REGISTER_RSP)
		address -= 8;
	if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
		add(&step->writes, address, operand->size / 8);
}

static bool describe(struct step *step, int memory, const struct user_regs_struct *r)
{
	uint8_t code[ZYDIS_MAX_INSTRUCTION_LENGTH];
	ZydisDecoder decoder;
	ZydisDecodedInstruction instruction;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ssize_t size = pread(memory, code, sizeof(code), (off_t)r->rip);
	if (size <= 0 || ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, code, size, &instruction, operands)))
		return false;

	*step = (struct step){ .ip = r->rip,
			       .is_call = instruction.mnemonic == ZYDIS_MNEMONIC_CALL,
			       .is_return = instruction.mnemonic == ZYDIS_MNEMONIC_RET };
	for (const ZydisDecodedOperand *operand = operands; operand < operands + instruction.operand_count; operand++) {
		if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
			add_memory(step, &instruction, operand, r);
		if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
			continue;
		if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ)
			add(&step->reads, register_address(operand->reg.value), operand->size / 8);
		if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
			add(&step->writes, register_address(operand->reg.value),
			    operand->size == 32 ? 8 : operand->size / 8);
	}

	bool clears = instruction.mnemonic == ZYDIS_MNEMONIC_XOR || instruction.mnemonic == ZYDIS_MNEMONIC_PXOR;
	if (clears && step->reads.count == 2 && step->reads.items[0].start == step->reads.items[1].start)
		step->reads.count = 0;
	if (instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
		add(&step->writes, register_address(ZYDIS_REGISTER_RAX), 8);
		add(&step->writes, r->rsi, r->rax == SYS_read ? r->rdx : 0);
	}
	step->is_move = instruction.meta.category == ZYDIS_CATEGORY_DATAXFER && step->reads.count == 1 &&
			step->writes.count == 1 && step->reads.items->size == step->writes.items->size;
	return true;
}

static void list(int index, const char *kind)
{
	while (index > 0 && steps[index].ip - base >= PROGRAM_SIZE)
		index = steps[index].caller;
	printf("%s %lx\n", kind, (unsigned long)(steps[index].ip - base));
}

static void slice_all(int index, const struct ranges *ranges, bool is_pointer);

/* Lists what the byte at `address` came from, as it was just before the step `index`. */
static void slice(int index, uint64_t address, bool is_pointer)
{
	const char *kind = is_pointer ? "pointer" : "value";
	int user = index;
	const struct range *written = NULL;
	while (!written && --index > 0)
		for (int i = 0; i < steps[index].writes.count; i++)
			if (address - steps[index].writes.items[i].start < steps[index].writes.items[i].size)
				written = &steps[index].writes.items[i];
	if (address < (uint64_t)ZYDIS_REGISTER_MAX_VALUE * VECTOR_BYTES) {
		for (int call = steps[user].caller; call > index; call = steps[call].caller)
			list(call, kind);
		for (int call = steps[index].caller; call > steps[user].caller; call = steps[call].caller)
			list(call, kind);
	}
	if (!written)
		return;

	struct step *step = &steps[index];
	list(index, kind);
	if (step->is_move)
		slice(index, step->reads.items->start + address - written->start, is_pointer);
	if (step->listed & 1U << is_pointer)
		return;
	step->listed |= 1U << is_pointer;
	if (!step->is_move)
		slice_all(index, &step->reads, is_pointer);
	if (!is_pointer)
		slice_all(index, &step->address, true);
}

static void slice_all(int index, const struct ranges *ranges, bool is_pointer)
{
	for (int i = 0; i < ranges->count; i++)
		for (uint64_t byte = 0; byte < ranges->items[i].size && byte < VECTOR_BYTES; byte++)
			slice(index, ranges->items[i].start + byte, is_pointer);
}

static void run_to_entry(pid_t child, const char *program)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/auxv", child);
	Elf64_auxv_t entry = { 0 };
	Elf64_Ehdr header;
	for (int fd = open(path, O_RDONLY); entry.a_type != AT_ENTRY;)
		if (read(fd, &entry, sizeof(entry)) <= 0 || read(open(program, O_RDONLY), &header, sizeof(header)) <= 0)
			exit(1);
	base = entry.a_un.a_val - header.e_entry;

	long code = ptrace(PTRACE_PEEKTEXT, child, entry.a_un.a_val, NULL);
	ptrace(PTRACE_POKETEXT, child, entry.a_un.a_val, 0xccL);
	ptrace(PTRACE_CONT, child, NULL, NULL);
	waitpid(child, NULL, 0);
	ptrace(PTRACE_POKETEXT, child, entry.a_un.a_val, code);
	ptrace(PTRACE_POKEUSER, child, offsetof(struct user_regs_struct, rip), entry.a_un.a_val);
}

int main(int argc, char **argv)
{
	pid_t child = argc > 1 ? fork() : -1;
	if (child == 0) {
		ptrace(PTRACE_TRACEME, 0, NULL, NULL);
		dup2(STDERR_FILENO, STDOUT_FILENO);
		execv(argv[1], argv + 1);
		_exit(127);
	}
	int status, count = 1, caller = 0;
	if (child < 0 || waitpid(child, &status, 0) != child || !WIFSTOPPED(status))
		return 1;
	run_to_entry(child, argv[1]);

	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/mem", child);
	int memory = open(path, O_RDONLY);
	long signal = 0;
	while (signal != SIGSEGV && signal != SIGFPE && signal != SIGBUS) {
		struct user_regs_struct registers;
		ptrace(PTRACE_GETREGS, child, NULL, &registers);
		if (!signal && describe(&steps[count], memory, &registers)) {
			steps[count].caller = caller;
			caller = steps[count].is_call ? count : steps[count].is_return ? steps[caller].caller : caller;
			count++;
		}
		ptrace(PTRACE_SINGLESTEP, child, NULL, signal);
		if (waitpid(child, &status, 0) != child || !WIFSTOPPED(status) || count == MAX_STEPS)
			return 1;
		signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
	}
	kill(child, SIGKILL);

	/* The last step is the one that faulted or, when there was no code at its target, the branch. */
	struct step *fault = &steps[count - 1];
	bool is_branch = fault->is_call || fault->is_return || (!fault->address.count && !fault->writes.count);
	struct ranges divisor = { { fault->reads.items[0] }, 1 };
	list(count - 1, "value");
	slice_all(count - 1, signal == SIGFPE ? &divisor : is_branch ? &fault->reads : &fault->address, false);
	if (is_branch || signal == SIGFPE)
		slice_all(count - 1, &fault->address, true);
	return 0;
}
