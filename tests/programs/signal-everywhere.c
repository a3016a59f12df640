/* SPDX-License-Identifier: MIT */
/*
 * signal-everywhere COMMAND...: runs sequences-main, and sends it SIGUSR1 after 0 machine instructions of a case, then
 * in the next round after 1, and so on to the case's end. Under the recorder those are the translated instructions.
 * For each case it prints on stderr the addresses that it stepped through.
 */
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	STARTED = 1,
	TRACER_FD = 9,
	TRAP_FLAG = 0x100,
	MAX_STEPS = 10000,
};

static pid_t child;
static uint64_t addresses[2];

static long peek(uint64_t address)
{
	return ptrace(PTRACE_PEEKDATA, child, address, NULL);
}

/* Returns the signal that it stops with. */
static int resume(enum __ptrace_request how, long signal)
{
	int status;
	ptrace(how, child, NULL, signal);
	if (waitpid(child, &status, __WALL) != child || !WIFSTOPPED(status))
		exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
	return WSTOPSIG(status);
}

/*
 * A round starts with a store through r12, which is null until this mends it. The recorder's own signals, such as those
 * of its single steps, are passed on.
 */
static void run_to_next_round(int signal)
{
	siginfo_t info = {};
	do {
		signal = resume(PTRACE_CONT, signal);
		ptrace(PTRACE_GETSIGINFO, child, NULL, &info);
	} while (signal != SIGSEGV || info.si_code != SEGV_MAPERR || info.si_addr);
	ptrace(PTRACE_POKEUSER, child, offsetof(struct user, regs.r12), addresses[0]);
	if (resume(PTRACE_SINGLESTEP, 0) != SIGTRAP || peek(addresses[0]) != STARTED)
		exit(3);
}

/* Returns the signal to go on with: SIGUSR1, or another that came first, or 0 at the end of the case. */
static int step(int count)
{
	static uint64_t path[MAX_STEPS];
	for (int done = 0; done < count && done < MAX_STEPS; done++) {
		path[done] = ptrace(PTRACE_PEEKUSER, child, offsetof(struct user, regs.rip), NULL);
		int signal = resume(PTRACE_SINGLESTEP, 0);
		if (signal != SIGTRAP)
			return signal;
		if (peek(addresses[0]) == STARTED)
			continue;
		fputs("path", stderr);
		for (int i = 0; i <= done; i++)
			fprintf(stderr, " %lx", path[i]);
		fputs("\n", stderr);
		return 0;
	}
	return SIGUSR1;
}

/* After a step over POPF the kernel takes the flag to be the program's own, and leaves it set. */
static void clear_trap_flag(void)
{
	size_t offset = offsetof(struct user, regs.eflags);
	ptrace(PTRACE_POKEUSER, child, offset, ptrace(PTRACE_PEEKUSER, child, offset, NULL) & ~TRAP_FLAG);
}

int main(int argc, char **argv)
{
	int pair[2];
	if (argc < 2 || socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0)
		return 2;
	child = fork();
	if (child == 0) {
		dup2(pair[1], TRACER_FD);
		execv(argv[1], argv + 1);
		_exit(127);
	}
	close(pair[1]);
	if (read(pair[0], addresses, sizeof(addresses)) != sizeof(addresses) ||
	    ptrace(PTRACE_SEIZE, child, NULL, PTRACE_O_EXITKILL) < 0 ||
	    ptrace(PTRACE_INTERRUPT, child, NULL, NULL) < 0 || waitpid(child, NULL, __WALL) != child ||
	    write(pair[0], "", 1) != 1)
		return 2;

	for (int count = 0, signal = 0;;) {
		run_to_next_round(signal);
		signal = step(count);
		clear_trap_flag();
		count = signal ? count + (signal == SIGUSR1) : 0;
		if (!signal)
			ptrace(PTRACE_POKEDATA, child, addresses[1], 0);
	}
}
