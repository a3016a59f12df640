/* SPDX-License-Identifier: MIT */
/* single-step COMMAND...: prints the address of each instruction that COMMAND completes, as ptrace sees them. */
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	pid_t child = argc > 1 ? fork() : -1;
	if (child == 0) {
		ptrace(PTRACE_TRACEME, 0, NULL, NULL);
		execv(argv[1], argv + 1);
		_exit(127);
	}

	int status = 0;
	unsigned long long pending = 0, stack = 0;
	while (child > 0 && waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
		struct user_regs_struct registers;
		ptrace(PTRACE_GETREGS, child, NULL, &registers);
		long signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
		/* A rep instruction stops once for each repeat, and counts once. */
		if (pending && !signal && (pending != registers.rip || stack != registers.rsp))
			printf("%016llx\n", pending);
		/* The step that delivers a signal runs no instruction. */
		pending = signal ? 0 : registers.rip;
		stack = registers.rsp;
		ptrace(PTRACE_SINGLESTEP, child, NULL, signal);
	}
	if (pending)
		printf("%016llx\n", pending);
	return child > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
