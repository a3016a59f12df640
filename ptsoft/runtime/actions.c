/* SPDX-License-Identifier: MIT */
#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/signals.h"

#define KNOWN_FLAGS                                                                                       \
	(SA_NOCLDSTOP | SA_NOCLDWAIT | SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER | SA_RESETHAND | \
	 ACTION_HAS_RESTORER | ACTION_EXPOSES_TAG_BITS)

enum {
	ACTION_EXPOSES_TAG_BITS = 0x800,
	MIN_STACK_BYTES = 2048,
};

static void set_real_action(int signal, const struct signal_action *action)
{
	SYSCALL(SYS_rt_sigaction, signal, action, NULL, sizeof(action->mask));
}

void signal_install(const struct process *process, int signal)
{
	struct signal_action action = process->actions[signal];
	/* A signal that kills is caught too, so that ptd learns how the process ended. */
	bool has_no_effect =
		action.handler == HANDLER_IGNORE ||
		(action.handler == HANDLER_DEFAULT && SIGNAL_BIT(signal) & (HARMLESS_SIGNALS | STOP_SIGNALS));
	if (!has_no_effect || SIGNAL_BIT(signal) & FAULT_SIGNALS) {
		action.flags &= SA_NOCLDSTOP | SA_NOCLDWAIT | SA_RESTART;
		action.flags |= SA_SIGINFO | SA_ONSTACK | SA_NODEFER | ACTION_HAS_RESTORER;
		action.handler = (uint64_t)signal_entry;
		action.restorer = (uint64_t)signal_restorer;
		/* The handler itself may fault, on the program's stack. */
		action.mask = ~(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS));
	}
	set_real_action(signal, &action);
}

void signals_uninstall(const struct process *process, uint64_t signals)
{
	for (int signal = 1; signal <= SIGNAL_COUNT; signal++)
		if (SIGNAL_BIT(signal) & signals & ~UNBLOCKABLE_SIGNALS)
			set_real_action(signal, &process->actions[signal]);
}

uint64_t signals_real_mask(const struct thread *thread)
{
	return (thread->signals.ordinary.info.si_signo ? UINT64_MAX : thread->signals.mask) & ~FAULT_SIGNALS;
}

void signals_start(struct thread *thread)
{
	struct process *process = thread->process;
	SYSCALL(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &thread->signals.mask, sizeof(thread->signals.mask));
	for (int signal = 1; signal <= SIGNAL_COUNT; signal++) {
		SYSCALL(SYS_rt_sigaction, signal, NULL, &process->actions[signal], sizeof(thread->signals.mask));
		/* Setting an action that ignores a signal would drop one that is pending. */
		if (SIGNAL_BIT(signal) & FAULT_SIGNALS ||
		    (process->actions[signal].handler == HANDLER_DEFAULT &&
		     !(SIGNAL_BIT(signal) & (UNBLOCKABLE_SIGNALS | HARMLESS_SIGNALS | STOP_SIGNALS))))
			signal_install(process, signal);
	}
	set_real_mask(signals_real_mask(thread));
}

void signals_set_mask(struct thread *thread, uint64_t mask)
{
	thread->signals.mask = mask & ~UNBLOCKABLE_SIGNALS;
	if (signals_are_deliverable(thread, thread->signals.mask))
		thread->state.has_signal = true;
}

long emulate_sigaction(struct thread *thread)
{
	const struct registers *call = &thread->state.registers;
	struct process *process = thread->process;
	struct signal_action new = {}, old;
	int signal = call->rdi;
	if (call->r10 != sizeof(new.mask))
		return -EINVAL;
	if (call->rsi && !user_read(&new, call->rsi, sizeof(new)))
		return -EFAULT;
	if (signal < 1 || signal > SIGNAL_COUNT || (call->rsi && SIGNAL_BIT(signal) & UNBLOCKABLE_SIGNALS))
		return -EINVAL;

	runtime_lock(thread);
	old = process->actions[signal];
	if (call->rsi) {
		new.flags &= KNOWN_FLAGS;
		new.mask &= ~UNBLOCKABLE_SIGNALS;
		process->actions[signal] = new;
		signal_install(process, signal);
	}
	runtime_unlock(thread);
	return !call->rdx || user_write(call->rdx, &old, sizeof(old)) ? 0 : -EFAULT;
}

long emulate_sigprocmask(struct thread *thread)
{
	struct registers call = thread->state.registers;
	uint64_t old = thread->signals.mask, set, old_address = call.rdx;
	int how = call.rdi;
	if (call.r10 != sizeof(set))
		return -EINVAL;
	if (call.rsi) {
		if (!user_read(&set, call.rsi, sizeof(set)))
			return -EFAULT;
		if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK)
			return -EINVAL;
		uint64_t new = how == SIG_BLOCK ? old | set : how == SIG_UNBLOCK ? old & ~set : set;
		uint64_t real = new & ~FAULT_SIGNALS;
		call.rdi = SIG_SETMASK;
		call.rsi = (uint64_t)&real;
		call.rdx = 0;
		long r = guarded_system_call(&call);
		if (r < 0)
			return r;
		signals_set_mask(thread, new);
	}
	return !old_address || user_write(old_address, &old, sizeof(old)) ? 0 : -EFAULT;
}

bool signals_is_on_stack(const struct thread *thread, uint64_t stack_pointer)
{
	const stack_t *stack = &thread->signals.stack;
	return !(stack->ss_flags & STACK_AUTODISARMS) && stack_pointer - (uint64_t)stack->ss_sp - 1 < stack->ss_size;
}

long signals_set_stack(struct thread *thread, stack_t stack, uint64_t stack_pointer)
{
	unsigned mode = stack.ss_flags & ~STACK_AUTODISARMS;
	if (signals_is_on_stack(thread, stack_pointer))
		return -EPERM;
	if (mode && mode != SS_ONSTACK && mode != SS_DISABLE)
		return -EINVAL;
	if (mode == SS_DISABLE)
		stack = (stack_t){ .ss_flags = stack.ss_flags };
	else if (stack.ss_size < MIN_STACK_BYTES)
		return -ENOMEM;
	thread->signals.stack = stack;
	return 0;
}

long emulate_sigaltstack(struct thread *thread)
{
	const struct registers *call = &thread->state.registers;
	stack_t new, old = thread->signals.stack;
	old.ss_flags &= STACK_AUTODISARMS;
	old.ss_flags |= !old.ss_size ? SS_DISABLE : signals_is_on_stack(thread, call->rsp) ? SS_ONSTACK : 0;
	if (call->rdi) {
		long r = user_read(&new, call->rdi, sizeof(new)) ? signals_set_stack(thread, new, call->rsp) : -EFAULT;
		if (r < 0)
			return r;
	}
	return !call->rsi || user_write(call->rsi, &old, sizeof(old)) ? 0 : -EFAULT;
}
