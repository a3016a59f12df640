/* SPDX-License-Identifier: MIT */
/*
 * sequences-main GROUP [writable]: runs the cases of that group in sequences.S, and prints each signal's context and
 * each run's results, with addresses as offsets. Under signal-everywhere it repeats a case until told to go on.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum {
	PAGE = 4096,
	FLAGS = 0x40cd5,   /* AC, OF, DF, SF, ZF, AF, PF and CF */
	TRAP_FLAG = 0x100, /* a stepped SYSCALL leaves it in r11 */
	TRACER_FD = 9,
};

extern const struct sequence_case {
	const void *start;
	const char *name;
} cases[];
extern char __executable_start[], end[], leave_case[], cases_start[], cases_end[], forbidden[], progress[];
extern uint64_t stack_bottom[], stack_top[];
extern greg_t results[];
void run_case(const void *start, char *r12);

static volatile long repeats; /* the tracer clears it */
static struct {
	int signal, code;
	uint64_t address, xmm0;
	gregset_t registers;
	uint64_t stack[32];
} seen;

static void print_value(uint64_t value)
{
	uint64_t offset = value - (uint64_t)__executable_start;
	if (offset <= (uint64_t)(end - __executable_start))
		printf(" +%lx", offset);
	else
		printf(" %lx", value);
}

static void print_state(const greg_t *registers, const uint64_t *stack)
{
	for (int i = REG_R8; i <= REG_RSP; i++)
		print_value(registers[i] & ~(i == REG_R11 ? TRAP_FLAG : 0));
	for (long i = 0; i < stack_top - stack_bottom; i++)
		if (stack[i]) {
			printf(" [%ld]", i);
			print_value(stack[i]);
		}
}

static void on_signal(int signal, siginfo_t *info, void *opaque)
{
	__builtin_ia32_writeeflags_u64(0x202);
	ucontext_t *context = opaque;
	greg_t *registers = context->uc_mcontext.gregs;
	seen.signal = signal;
	seen.code = signal == SIGUSR1 ? 0 : info->si_code;
	seen.address = signal == SIGUSR1 ? 0 : (uint64_t)info->si_addr;
	memcpy(&seen.xmm0, context->uc_mcontext.fpregs->_xmm, sizeof(seen.xmm0));
	memcpy(seen.registers, registers, sizeof(seen.registers));
	memcpy(seen.stack, stack_bottom, sizeof(seen.stack));
	if (signal != SIGUSR1) {
		registers[REG_RIP] = (greg_t)leave_case;
		registers[REG_EFL] = 0x202;
	}
}

static void run(const struct sequence_case *which)
{
	const char *name = strchr(which->name, ' ') + 1;
	memset(stack_bottom, 0, sizeof(seen.stack));
	seen.signal = 0;
	run_case(which->start, repeats ? NULL : progress);
	if (seen.signal) {
		printf("signal %s", name);
		print_value(seen.registers[REG_RIP]);
		printf(" %d %d", seen.signal, seen.code);
		print_value(seen.address);
		printf(" %lx %llx", seen.xmm0, seen.registers[REG_EFL] & FLAGS);
		if (seen.signal != SIGUSR1)
			printf(" trap %lld", seen.registers[REG_TRAPNO]);
		print_state(seen.registers, seen.stack);
		puts("");
	}
	printf("result %s %llx", name, results[REG_EFL] & FLAGS);
	print_state(results, stack_bottom);
	puts("");
}

int main(int argc, char **argv)
{
	static char signal_stack[1 << 16];
	static const int signals[] = { SIGUSR1, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP };
	sigaltstack(&(stack_t){ .ss_sp = signal_stack, .ss_size = sizeof(signal_stack) }, NULL);
	for (size_t i = 0; i < sizeof(signals) / sizeof(*signals); i++)
		sigaction(signals[i],
			  &(struct sigaction){ .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK }, NULL);
	mprotect(forbidden, PAGE, PROT_NONE);
	if (argc > 2)
		mprotect((void *)run_case, cases_end - (char *)run_case, PROT_READ | PROT_WRITE | PROT_EXEC);
	printf("base %p %lx %lx\n", (void *)__executable_start, cases_start - __executable_start,
	       cases_end - __executable_start);

	const volatile void *addresses[] = { progress, &repeats };
	char go;
	int has_tracer = write(TRACER_FD, (void *)addresses, sizeof(addresses)) > 0 && read(TRACER_FD, &go, 1) == 1;
	for (const struct sequence_case *which = cases; which->start; which++) {
		if (strncmp(which->name, argv[1], strlen(argv[1])) != 0)
			continue;
		/* The first runs translate and link it. */
		repeats = 0;
		run(which);
		run(which);
		for (repeats = has_tracer; repeats;)
			run(which);
	}
	return 0;
}
