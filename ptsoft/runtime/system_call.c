/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/system_call.h"

#include <asm/prctl.h>
#include <fcntl.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <sys/ptrace.h>
#include <sys/resource.h>

#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/ending.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/memory.h"
#include "ptsoft/runtime/own_file.h"
#include "ptsoft/runtime/ptrace.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"

enum {
	ENABLE_SHADOW_STACK = 0x5001, /* of arch_prctl() */
	URING_EXTENDED_ARGUMENT = 1 << 3,
};

long pass_with_true_mask(struct thread *thread, const struct registers *call)
{
	if (thread->state.has_signal)
		return CALL_NOT_ENTERED;
	set_real_mask(thread->signals.mask);
	signals_requeue_held(thread);
	long r = guarded_system_call(call);
	set_real_mask(signals_real_mask(thread));
	return r;
}

long pass_system_call(struct thread *thread, const struct registers *call)
{
	/* So that sigpending(), sigwait() and the other threads find a held signal. */
	return UNLIKELY(signals_are_held(thread)) ? pass_with_true_mask(thread, call) : guarded_system_call(call);
}

/* The address of the mask that a call has in force while it waits, or 0. */
static uint64_t call_mask_address(const struct registers *call)
{
	uint64_t address = 0;
	switch ((int)call->rax) {
	case SYS_rt_sigsuspend:
		return call->rdi;
	case SYS_ppoll:
		return call->r10;
	case SYS_epoll_pwait:
	case SYS_epoll_pwait2:
		return call->r8;
	case SYS_io_uring_enter:
		if (!(call->r10 & URING_EXTENDED_ARGUMENT))
			return call->r8;
		return call->r8 && user_read(&address, call->r8, sizeof(address)) ? address : 0;
	case SYS_pselect6:
	case SYS_io_pgetevents:
		return call->r9 && user_read(&address, call->r9, sizeof(address)) ? address : 0;
	default:
		return 0;
	}
}

static long after_interruption(struct thread *thread, const struct registers *call)
{
	struct thread_signals *signals = &thread->signals;
	uint64_t address = call_mask_address(call);
	signals->has_call_mask = address && user_read(&signals->call_mask, address, sizeof(signals->call_mask));
	/* A signal that the program blocks or ignores would not have interrupted it. */
	return signals_are_deliverable(thread, signals->has_call_mask ? signals->call_mask : signals->mask)
		       ? -EINTR
		       : CALL_RESTARTED;
}

static bool is_link(const struct thread *thread, int fd)
{
	return fd >= 0 && fd == thread->process->link.fd;
}

static long close_range_but_link(struct thread *thread, struct registers call)
{
	unsigned first = call.rdi, last = call.rsi, link = thread->process->link.fd;
	if ((int)link < 0 || link < first || link > last)
		return pass_system_call(thread, &call);
	long r = link > first ? SYSCALL(SYS_close_range, first, link - 1, call.rdx) : 0;
	return r == 0 && link < last ? SYSCALL(SYS_close_range, link + 1, last, call.rdx) : r;
}

/* The program is not to see, close or replace the connection to ptd. */
static long descriptor_call(struct thread *thread, const struct registers *call)
{
	return is_link(thread, call->rdi) ? -EBADF : pass_system_call(thread, call);
}

/* Nor a descriptor that another thread's runtime has open for a moment, which it does only under the lock. */
static long replacing_call(struct thread *thread, const struct registers *call)
{
	runtime_lock(thread);
	if ((int)call->rax != SYS_close_range && is_link(thread, call->rsi))
		link_move(&thread->process->link);
	long r =
		(int)call->rax == SYS_close_range ? close_range_but_link(thread, *call) : descriptor_call(thread, call);
	runtime_unlock(thread);
	return r;
}

static long emulate_close(struct thread *thread, const struct registers *call)
{
	/* It may block, so it only waits for the lock. */
	runtime_lock(thread);
	runtime_unlock(thread);
	return descriptor_call(thread, call);
}

/* The cache's size follows these two limits. */
static long limit_call(struct thread *thread, const struct registers *call, int resource)
{
	long r = pass_system_call(thread, call);
	if (r == 0 && (resource == RLIMIT_AS || resource == RLIMIT_DATA)) {
		runtime_lock(thread);
		session_retire_cache();
		runtime_unlock(thread);
	}
	return r;
}

static long emulate_arch_prctl(struct thread *thread, const struct registers *call)
{
	if ((int)call->rdi == ARCH_GET_GS)
		return user_write(call->rsi, &(uint64_t){ 0 }, sizeof(uint64_t)) ? 0 : -EFAULT;
	/* Translated returns do not match the calls on a shadow stack. */
	return (int)call->rdi == ENABLE_SHADOW_STACK ? -EOPNOTSUPP : pass_system_call(thread, call);
}

static long emulate_path_at_call(struct thread *thread, bool follows_links)
{
	struct registers call = thread->state.registers;
	return is_link(thread, call.rdi) ? -EBADF : emulate_path_call(thread, &call, &call.rsi, follows_links);
}

static long emulate(struct thread *thread)
{
	const struct registers *call = &thread->state.registers;
	struct registers copy;
	long r;
	switch ((int)call->rax) {
	case SYS_rt_sigaction:
		return emulate_sigaction(thread);
	case SYS_rt_sigprocmask:
		return emulate_sigprocmask(thread);
	case SYS_sigaltstack:
		return emulate_sigaltstack(thread);
	case SYS_rt_sigreturn:
		return emulate_sigreturn(thread);

	case SYS_mmap:
		return memory_map(thread, call->rdi, call->rsi, call->rdx, call->r10, call->r8, call->r9);
	case SYS_munmap:
		return memory_unmap(thread, call->rdi, call->rsi);
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		return memory_protect(thread, call);
	case SYS_mremap:
		return memory_remap(thread, call);
	case SYS_madvise:
		return memory_advise(thread, call);
	case SYS_shmat:
		return memory_attach(thread, call);
	case SYS_shmdt:
		return memory_detach(thread, call);

	case SYS_clone:
	case SYS_clone3:
	case SYS_fork:
	case SYS_vfork:
		return emulate_clone(thread);
	case SYS_execve:
	case SYS_execveat:
		return emulate_exec(thread);
	case SYS_exit:
		return emulate_exit(thread);
	case SYS_exit_group:
		return emulate_exit_group(thread);

	case SYS_dup:
	case SYS_fcntl:
	case SYS_fstat:
	case SYS_ioctl:
		return descriptor_call(thread, call);
	case SYS_close:
		return emulate_close(thread, call);
	case SYS_dup2:
	case SYS_dup3:
	case SYS_close_range:
		return replacing_call(thread, call);

	case SYS_setrlimit:
		return limit_call(thread, call, call->rdi);
	case SYS_prlimit64:
		return call->rdx ? limit_call(thread, call, call->rsi) : pass_system_call(thread, call);

	case SYS_readlink:
		return emulate_readlink(thread, call->rdi, call->rsi, call->rdx);
	case SYS_readlinkat:
		return emulate_readlink(thread, call->rsi, call->rdx, call->r10);
	case SYS_open:
	case SYS_stat:
		copy = *call;
		return emulate_path_call(thread, &copy, &copy.rdi, call->rax == SYS_stat || !(call->rsi & O_NOFOLLOW));
	case SYS_openat:
		return emulate_path_at_call(thread, !(call->rdx & O_NOFOLLOW));
	case SYS_newfstatat:
		return emulate_path_at_call(thread, !(call->r10 & AT_SYMLINK_NOFOLLOW));
	case SYS_statx:
		return emulate_path_at_call(thread, call->rsi && !(call->rdx & AT_SYMLINK_NOFOLLOW));

	case SYS_arch_prctl:
		return emulate_arch_prctl(thread, call);
	case SYS_prctl:
		r = pass_system_call(thread, call);
		if (r == 0 && (int)call->rdi == PR_SET_NAME)
			thread_report_name(thread);
		return r;
	case SYS_ptrace:
		return emulate_ptrace(thread);
	case SYS_rseq:
		/* The kernel would never find the thread inside a critical section, and so never abort one. */
		return -ENOSYS;
	default:
		return pass_system_call(thread, call);
	}
}

/* What a call would set up that the runtime cannot live with. A filter would judge its own system calls too. */
static enum soft_obstacle obstacle_in(const struct registers *call)
{
	int option = call->rdi;
	switch ((int)call->rax) {
	case SYS_arch_prctl:
		return option == ARCH_SET_GS                    ? SOFT_USES_GS
		       : option == ARCH_SET_CPUID && !call->rsi ? SOFT_SANDBOXED
								: 0;
	case SYS_ptrace:
		return call->rdi == PTRACE_TRACEME ? SOFT_DEBUGGED : 0;
	case SYS_seccomp:
		/* Libraries probe for it with arguments that are sure to fail. */
		return (option == SECCOMP_SET_MODE_FILTER && call->rdx) ||
				       (option == SECCOMP_SET_MODE_STRICT && !call->rsi)
			       ? SOFT_SANDBOXED
			       : 0;
	case SYS_prctl:
		return (option == PR_SET_SECCOMP && (call->rsi == SECCOMP_MODE_STRICT || call->rdx)) ||
				       (option == PR_SET_TSC && call->rsi == PR_TSC_SIGSEGV) ||
				       (option == PR_SET_SYSCALL_USER_DISPATCH && call->rsi)
			       ? SOFT_SANDBOXED
			       : 0;
	default:
		return SOFT_NO_OBSTACLE;
	}
}

void run_system_call(struct thread *thread, uint64_t next_ip)
{
	struct registers *registers = &thread->state.registers;
	struct encoder *encoder = &thread->state.encoder;
	bool sets_registers = (int)registers->rax == SYS_rt_sigreturn;
	thread->obstacle = obstacle_in(registers);
	if (thread->obstacle || thread->state.has_signal || thread->process->phase != PROCESS_RUNNING)
		return;

	thread->after_system_call = next_ip;
	encoder_enter_kernel(encoder);
	__atomic_store_n(&thread->in_system_call, true, __ATOMIC_RELEASE);
	long r = emulate(thread);
	if (r == -EINTR && thread->state.has_signal)
		r = after_interruption(thread, registers);
	__atomic_store_n(&thread->in_system_call, false, __ATOMIC_SEQ_CST);
	encoder_leave_kernel(encoder, r != CALL_NOT_ENTERED);
	if (r == CALL_NOT_ENTERED || sets_registers)
		return;

	registers->rcx = next_ip;
	registers->r11 = registers->flags;
	if (r != CALL_RESTARTED) {
		registers->rax = r;
		registers->rip = next_ip;
	}
	siginfo_t *signal = &thread->signals.ordinary.info;
	if (signal->si_signo == SIGSYS && signal->si_call_addr == guarded_return)
		signal->si_call_addr = (void *)next_ip;
	session_check_link(thread, false);
}
