/* SPDX-License-Identifier: MIT */
/* fault-syscall COMMAND...: runs it under ptrace, and fails one system call on any of its threads. See fault-plan.h. */
#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "fault-plan.h"

/* With sound arguments, these have no way to fail. */
static bool cannot_fail(const struct user_regs_struct *call)
{
	switch (call->orig_rax) {
	case SYS_brk:
	case SYS_close:
	case SYS_epoll_wait:
	case SYS_epoll_pwait2:
	case SYS_exit:
	case SYS_futex:
	case SYS_geteuid:
	case SYS_getpid:
	case SYS_gettid:
	case SYS_munmap:
	case SYS_rseq:
	case SYS_rt_sigprocmask:
	case SYS_rt_sigreturn:
	case SYS_timerfd_settime:
	case SYS_wait4:
	case SYS_waitid:
		return true;
	case SYS_write:
		return call->rdx == sizeof(long); /* to an eventfd */
	default:
		return false;
	}
}

/* A call with the number -1 is skipped, and returns whatever is in rax. */
static void on_system_call(pid_t thread)
{
	struct __ptrace_syscall_info info;
	struct user_regs_struct call;
	char name[32];

	if (ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof(info), &info) < 0 || info.op != PTRACE_SYSCALL_INFO_ENTRY ||
	    ptrace(PTRACE_GETREGS, thread, NULL, &call) < 0)
		return;
	snprintf(name, sizeof(name), "system call %llu", call.orig_rax);
	if (call.orig_rax == SYS_accept4) {
		plan_read();
	} else if (!cannot_fail(&call) && plan_fires(name)) {
		call.orig_rax = -1;
		call.rax = -ENOMEM;
		ptrace(PTRACE_SETREGS, thread, NULL, &call);
	}
}

int main(int argc, char **argv)
{
	int status;
	pid_t child = argc > 1 ? fork() : -1;
	if (child == 0 && ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0)
		execvp(argv[1], argv + 1);
	if (child <= 0 || waitpid(child, &status, 0) < 0)
		return 125;
	ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACECLONE | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);

	for (pid_t thread = child; thread > 0; thread = waitpid(-1, &status, __WALL)) {
		if (!WIFSTOPPED(status))
			continue;
		long signal = WSTOPSIG(status);
		if (signal == (SIGTRAP | 0x80))
			on_system_call(thread);
		bool is_ours = (signal & ~0x80) == SIGTRAP || signal == SIGSTOP;
		ptrace(PTRACE_SYSCALL, thread, NULL, is_ours ? 0 : signal);
	}
	return 0;
}
