/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/ending.h"

#include <asm/prctl.h>
#include <string.h>
#include <time.h>

#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/own_file.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"

enum {
	NAP_NS = 50000,
	MAX_NAPS = 5000, /* a thread that cannot take a signal must not keep the process from ending */
};

static void nap(void)
{
	SYSCALL(SYS_nanosleep, &(struct timespec){ .tv_nsec = NAP_NS });
}

static bool must_stop(const struct thread *other, const struct thread *thread)
{
	return other != thread && other->process == thread->process &&
	       !__atomic_load_n(&other->is_stopped, __ATOMIC_ACQUIRE) &&
	       (thread->process->dumps_core || !__atomic_load_n(&other->in_system_call, __ATOMIC_ACQUIRE));
}

/* Returns whether any is still to stop. */
static bool ask_others_to_stop(struct thread *thread, int signal)
{
	bool any = false;
	runtime_lock(thread);
	for (const struct thread *other = threads; other; other = other->next) {
		if (!must_stop(other, thread))
			continue;
		any = true;
		if (signal && other->tid)
			SYSCALL(SYS_tgkill, thread->process->pid, other->tid, signal);
	}
	runtime_unlock(thread);
	return any;
}

void ending_begin(struct thread *thread, bool dumps_core)
{
	struct process *process = thread->process;
	if (!__sync_bool_compare_and_swap(&process->phase, PROCESS_RUNNING, PROCESS_ENDING))
		ending_follow(thread);
	process->dumps_core = dumps_core;
	for (int naps = 0; naps < MAX_NAPS && ask_others_to_stop(thread, naps ? 0 : SIGSEGV); naps++)
		nap();
}

static void report_exit(struct thread *thread, int status)
{
	struct process *process = thread->process;
	thread_report_name(thread);
	link_request(&process->link,
		     &(struct link_request){
			     .message = { .kind = SOFT_EXIT, .exit = { status, signals_in_hand(thread) } } });
	if (process->shares_files)
		link_close(&process->link);
}

static void show_programs_registers(struct thread_state *state, ucontext_t *real)
{
	set_real_mask(UINT64_MAX);
	memcpy(real->uc_mcontext.gregs, &state->registers, sizeof(state->registers));
}

static void die_on_return(struct thread_state *state, ucontext_t *real, void *argument)
{
	const siginfo_t *info = argument;
	show_programs_registers(state, real);
	SYSCALL(SYS_rt_sigaction, info->si_signo, &(struct signal_action){}, NULL, sizeof(uint64_t));
	signal_requeue((struct thread *)state, info);
	*context_mask(real) = ~SIGNAL_BIT(info->si_signo);
}

void ending_by_signal(struct thread *thread, const siginfo_t *info)
{
	report_exit(thread, info->si_signo);
	with_signal_frame(thread, die_on_return, (void *)info);
	__builtin_unreachable();
}

static _Noreturn void exit_thread(struct thread *thread, long number, int status)
{
	/* A child of vfork() is cleared away by its parent. */
	if (!thread->is_vfork_child && (number == SYS_exit || thread->process->shares_memory)) {
		runtime_lock(thread);
		thread_release(thread);
		runtime_unlock(thread);
	}
	exit_system_call(number, status, &thread->is_gone);
}

/* The kernel may have chosen this thread for a signal to the process, which must not be lost with it. */
static bool close_mask(struct thread *thread)
{
	set_real_mask(UINT64_MAX);
	if (thread->state.has_signal)
		set_real_mask(signals_real_mask(thread));
	return !thread->state.has_signal;
}

long emulate_exit_group(struct thread *thread)
{
	int status = thread->state.registers.rdi;
	if (thread->state.has_signal)
		return CALL_NOT_ENTERED;
	session_check_link(thread, false);
	ending_begin(thread, false);
	report_exit(thread, (status & 0xff) << 8);
	set_real_mask(UINT64_MAX);
	exit_thread(thread, SYS_exit_group, status);
}

long emulate_exit(struct thread *thread)
{
	struct process *process = thread->process;
	int status = thread->state.registers.rdi;
	if (!close_mask(thread))
		return CALL_NOT_ENTERED;
	thread_report_name(thread);
	link_request(&process->link, &(struct link_request){ .message.kind = SOFT_THREAD_END });
	if (__atomic_sub_fetch(&process->thread_count, 1, __ATOMIC_SEQ_CST) == 0)
		report_exit(thread, (status & 0xff) << 8);
	exit_thread(thread, SYS_exit, status);
}

static void sleep_in_frame(struct thread_state *state, ucontext_t *real, UNUSED void *argument)
{
	show_programs_registers(state, real);
	__atomic_store_n(&((struct thread *)state)->is_stopped, true, __ATOMIC_RELEASE);
	sleep_on_frame(real);
}

/* The kernel has the program's actions again. What the runtime holds for this thread stays where it is. */
static _Noreturn void leave_runtime(struct thread *thread)
{
	struct thread_signals *signals = &thread->signals;
	set_real_mask(UINT64_MAX);
	signals_requeue_held(thread);
	if (signals->ordinary.info.si_signo)
		signal_requeue(thread, &signals->ordinary.info);
	if (signals->steps_itself)
		thread->state.registers.flags |= TRAP_FLAG;
	SYSCALL(SYS_sigaltstack, &signals->stack);
	SYSCALL(SYS_arch_prctl, ARCH_SET_GS, 0);
	set_real_mask(signals->mask);
	jump_natively(&thread->state.registers);
}

void ending_follow(struct thread *thread)
{
	struct process *process = thread->process;
	if (process->phase != PROCESS_NATIVE)
		encoder_interrupt(&thread->state.encoder, thread->state.registers.rip);
	if (process->phase == PROCESS_ENDING)
		with_signal_frame(thread, sleep_in_frame, NULL);
	__atomic_store_n(&thread->is_stopped, true, __ATOMIC_RELEASE);
	while (__atomic_load_n(&process->phase, __ATOMIC_ACQUIRE) != PROCESS_NATIVE)
		nap();
	leave_runtime(thread);
}

void go_native(struct thread *thread, enum soft_obstacle obstacle)
{
	struct process *process = thread->process;
	if (!__sync_bool_compare_and_swap(&process->phase, PROCESS_RUNNING, PROCESS_LEAVING))
		ending_follow(thread);
	encoder_interrupt(&thread->state.encoder, thread->state.registers.rip);
	if (process->thread_count > 1) {
		runtime_lock(thread);
		session_retire_cache();
		runtime_unlock(thread);
		while (ask_others_to_stop(thread, 0))
			nap();
	}
	link_request(&process->link, &(struct link_request){ .message = { .kind = SOFT_UNTRACED, .obstacle = obstacle },
							     .tail = own_file_path(),
							     .tail_size = strlen(own_file_path()) });
	link_close(&process->link);
	signals_uninstall(process, UINT64_MAX);
	__atomic_store_n(&process->phase, PROCESS_NATIVE, __ATOMIC_RELEASE);
	leave_runtime(thread);
}
