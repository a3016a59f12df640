/* SPDX-License-Identifier: MIT */
/* The real handler of all signals. It may interrupt anything, so it takes no lock and does not touch the trace. */
#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/signals.h"

/* The kernel's frame starts with the same registers. */
static struct registers *registers_in(ucontext_t *context)
{
	return (struct registers *)context->uc_mcontext.gregs;
}

static struct kept_signal describe(const siginfo_t *info, const ucontext_t *context)
{
	const greg_t *saved = context->uc_mcontext.gregs;
	return (struct kept_signal){ *info, saved[REG_ERR], saved[REG_TRAPNO], saved[REG_CR2] };
}

/* Whether the interrupted instruction raised it, and would again. */
static bool is_fault(const siginfo_t *info)
{
	return SIGNAL_BIT(info->si_signo) & FAULT_SIGNALS && info->si_code > 0 && info->si_signo != SIGTRAP &&
	       !(info->si_signo == SIGBUS && info->si_code == BUS_MCEERR_AO);
}

void signal_requeue(const struct thread *thread, const siginfo_t *info)
{
	SYSCALL(SYS_rt_tgsigqueueinfo, thread->process->pid, thread->tid, info->si_signo, info);
}

static void keep(struct thread *thread, const siginfo_t *info, ucontext_t *context)
{
	struct thread_signals *signals = &thread->signals;
	uint64_t bit = SIGNAL_BIT(info->si_signo);
	thread->state.has_signal = true;
	if (bit & FAULT_SIGNALS) {
		size_t index = 0;
		for (uint64_t lower = FAULT_SIGNALS & (bit - 1); lower; lower &= lower - 1)
			index++;
		signals->sent[index] = describe(info, context);
		return;
	}
	*context_mask(context) |= ~FAULT_SIGNALS;
	/* A second one can come only while the runtime is changing the mask. */
	if (signals->ordinary.info.si_signo)
		signal_requeue(thread, info);
	else
		signals->ordinary = describe(info, context);
}

bool recover_registers(const struct thread *thread, bool at_fault, struct registers *registers)
{
	const struct thread_state *state = &thread->state;
	const struct mark *mark = cache_mark_at(thread->cache, registers->rip);
	if (!mark)
		return false;
	uint64_t distance = registers->rip - (uint64_t)thread->cache->code - mark->offset;
	if (mark->kind == MARK_COPIED) {
		if (distance && distance - mark->lead > mark->span)
			return false;
		registers->rip = mark->ip + (distance ? distance - mark->lead : 0);
	} else {
		uint64_t *borrowed[] = { &registers->rcx, &registers->rbp, &registers->rsi, &registers->rdi };
		if (!at_fault || mark->kind > MARK_PLAIN_RETURN)
			return false;
		*borrowed[mark->saved] = state->saved;
		registers->rip = mark->ip;
	}
	if (!mark->has_own_r11)
		registers->r11 = state->registers.r11;
	return true;
}

/* Sends the thread to the dispatcher, if the program's state can be told at this place. */
static bool leave_cache(struct thread *thread, struct registers *real, bool at_fault)
{
	struct registers programs = *real;
	if (!recover_registers(thread, at_fault, &programs))
		return false;
	const struct mark *mark = cache_mark_at(thread->cache, real->rip);
	if (!mark->has_own_r11)
		thread->state.encoder.cursor = (uint8_t *)real->r11;
	if (thread->signals.is_stepping)
		programs.flags &= ~TRAP_FLAG;
	thread->signals.is_stepping = false;
	thread->tnt = mark->tnt;
	thread->state.registers = programs;
	thread->state.exit = EXIT_NONE;
	real->flags &= ~TRAP_FLAG;
	real->rip = (uint64_t)runtime_resume;
	return true;
}

/* Where a sequence of the runtime's touches memory that the program's instruction would not, a slower way is left. */
static bool avoid_own_fault(struct thread *thread, struct registers *real)
{
	const struct cache *cache = thread->cache;
	const struct mark *mark = cache_mark_at(cache, real->rip);
	if (mark && mark->kind == MARK_RETURN)
		real->rip = (uint64_t)cache->code + cache->return_miss;
	else if (mark && mark->kind == MARK_CHECK)
		real->rip = (uint64_t)cache->code + mark->failure;
	else
		return false;
	return true;
}

/*
 * A program may turn on alignment checks, as the JVM does to tell a 386 from a 486. The runtime's own sequences are not
 * aligned, so such an instruction is stepped over with the checks off.
 */
static bool step_without_alignment_check(struct thread *thread, struct registers *real)
{
	const struct mark *mark = cache_mark_at(thread->cache, real->rip);
	uint64_t offset = real->rip - (uint64_t)thread->cache->code;
	if (mark && ((mark->kind == MARK_COPIED && offset - mark->offset - mark->lead < mark->span) ||
		     (mark->kind == MARK_BORROWED && mark->saved != SAVED_RCX)))
		return false;
	real->flags = (real->flags & ~ALIGNMENT_FLAG) | TRAP_FLAG;
	return thread->signals.skips_alignment_check = true;
}

static bool take_fault(struct thread *thread, const siginfo_t *info, ucontext_t *context)
{
	uint64_t pc = registers_in(context)->rip;
	if (info->si_signo == SIGBUS && info->si_code == BUS_ADRALN &&
	    step_without_alignment_check(thread, registers_in(context)))
		return true;
	if (!leave_cache(thread, registers_in(context), true))
		return avoid_own_fault(thread, registers_in(context));
	if (info->si_signo == SIGSEGV && thread_guard_holds(thread, (uint64_t)info->si_addr)) {
		thread->state.exit = EXIT_GUARD;
		return true;
	}
	struct kept_signal fault = describe(info, context);
	if (info->si_signo != SIGSEGV && info->si_addr == (void *)pc)
		fault.info.si_addr = (void *)thread->state.registers.rip;
	signal_raise_fault(thread, fault);
	return true;
}

static bool take_fault_in_runtime(struct thread *thread, const siginfo_t *info, ucontext_t *context)
{
	struct registers *real = registers_in(context);
	if (real->rip == (uint64_t)user_copy_access) {
		thread->signals.copy_fault = describe(info, context);
		real->rip = (uint64_t)user_copy_end;
	} else if (real->rip == (uint64_t)frame_trap_instruction) {
		thread->signals.on_frame(&thread->state, context, thread->signals.frame_argument);
		if (real->rip == (uint64_t)frame_trap_instruction)
			real->rip++;
	} else if (real->rip == (uint64_t)guarded_return) {
		/* The kernel has refused the program's signal frame. */
		signal_raise_fault(thread, describe(info, context));
	} else {
		return false;
	}
	return true;
}

/* A bug, or the program has overwritten the runtime's memory. The fault kills as it comes again. */
static void die_of_own_fault(const struct thread *thread, int signal)
{
	/* This thread may hold the link's lock. */
	struct link unlocked = { .fd = thread->process->link.fd };
	SYSCALL(SYS_rt_sigaction, signal, &(struct signal_action){}, NULL, sizeof(uint64_t));
	link_notify(&unlocked, (struct soft_message){ .kind = SOFT_EXIT, .exit.status = signal });
}

/* The runtime looks for signals before it runs the program or blocks. These are the places just after it has. */
static void interrupt_runtime(struct registers *real)
{
	if (real->rip >= (uint64_t)runtime_leave && real->rip < (uint64_t)runtime_leave_end) {
		real->rip = (uint64_t)runtime_resume;
	} else if (real->rip >= (uint64_t)guarded_test && real->rip <= (uint64_t)guarded_instruction) {
		real->rax = real->rcx == (uint64_t)guarded_return ? CALL_RESTARTED : CALL_NOT_ENTERED;
		real->rip = (uint64_t)guarded_return;
	}
}

void signal_handler(int signal, siginfo_t *info, void *opaque_context)
{
	struct thread *thread = current_thread();
	ucontext_t *context = opaque_context;
	struct registers *real = registers_in(context);
	bool in_cache = thread->cache && cache_holds(thread->cache, real->rip);
	bool has_stepped = signal == SIGTRAP && info->si_code == TRAP_TRACE;

	if (thread->signals.skips_alignment_check && (in_cache || real->rip == (uint64_t)runtime_entry)) {
		thread->signals.skips_alignment_check = false;
		real->flags = (real->flags & ~TRAP_FLAG) | ALIGNMENT_FLAG;
		if (has_stepped && !thread->signals.is_stepping)
			return;
		if (thread->signals.is_stepping)
			real->flags |= TRAP_FLAG;
	}
	if (is_fault(info)) {
		if (!(in_cache ? take_fault : take_fault_in_runtime)(thread, info, context))
			die_of_own_fault(thread, signal);
		return;
	}

	if (!has_stepped)
		keep(thread, info, context);
	else if (!thread->signals.is_stepping)
		thread->signals.steps_itself = true;

	if (!in_cache) {
		if (real->rip == (uint64_t)runtime_entry) {
			real->flags &= ~TRAP_FLAG;
			thread->signals.is_stepping = false;
		}
		interrupt_runtime(real);
	} else if (!leave_cache(thread, real, false)) {
		/* In the middle of a sequence. Rather than undo it, finish it. */
		real->flags |= TRAP_FLAG;
		thread->signals.is_stepping = true;
	}
}

void with_signal_frame(struct thread *thread, void (*function)(struct thread_state *, ucontext_t *, void *),
		       void *argument)
{
	thread->signals.on_frame = function;
	thread->signals.frame_argument = argument;
	frame_trap();
}
