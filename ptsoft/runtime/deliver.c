/* SPDX-License-Identifier: MIT */
/* Delivers kept signals to the program, with a frame as the kernel builds it, and takes such frames back. */
#include <string.h>

#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/ending.h"
#include "ptsoft/runtime/entry.h"
#include "ptsoft/runtime/session.h"
#include "ptsoft/runtime/signals.h"

enum {
	RED_ZONE = 128,
	LEGACY_FP_SIZE = 512,
	FP_SOFTWARE_BYTES_AT = 464,
	FP_ALIGNMENT = 64,
	DIRECTION_FLAG = 1 << 10,
	RESUME_FLAG = 1 << 16,
	RESTORED_FLAGS = 0x50dd5, /* AC, RF, OF, DF, TF, SF, ZF, AF, PF and CF */
	USER_CS = 0x33,
	USER_SS = 0x2b,
};

struct signal_frame {
	uint64_t restorer;
	uint8_t context[CONTEXT_SIZE];
	siginfo_t info;
};

struct delivery {
	struct kept_signal signal;
	struct signal_action action;
	uint64_t mask; /* in force as it arrives */
	bool has_failed;
};

static size_t fp_state_size(const ucontext_t *context)
{
	const struct _fpx_sw_bytes *software =
		(const void *)((const char *)context->uc_mcontext.fpregs + FP_SOFTWARE_BYTES_AT);
	return software->magic1 == FP_XSTATE_MAGIC1 ? software->extended_size : LEGACY_FP_SIZE;
}

/* Returns the frame's address, or 0. */
static uint64_t write_frame(struct thread *thread, const struct delivery *delivery, const ucontext_t *real)
{
	const struct registers *registers = &thread->state.registers;
	const stack_t *stack = &thread->signals.stack;
	uint64_t top = registers->rsp - RED_ZONE;
	bool is_on_stack = signals_is_on_stack(thread, registers->rsp);
	if (delivery->action.flags & SA_ONSTACK && stack->ss_size && !signals_is_on_stack(thread, top)) {
		top = (uint64_t)stack->ss_sp + stack->ss_size;
		is_on_stack = true;
	}
	uint64_t fp_state = (top - fp_state_size(real)) & -FP_ALIGNMENT;
	uint64_t address = ((fp_state - sizeof(struct signal_frame)) & -16) - sizeof(uint64_t);
	if (!(delivery->action.flags & ACTION_HAS_RESTORER) ||
	    (is_on_stack && address - (uint64_t)stack->ss_sp - 1 >= stack->ss_size))
		return 0;

	ucontext_t context;
	memcpy(&context, real, CONTEXT_SIZE);
	greg_t *saved = context.uc_mcontext.gregs;
	memcpy(saved, registers, sizeof(*registers));
	saved[REG_ERR] = delivery->signal.error_code;
	saved[REG_TRAPNO] = delivery->signal.trap_number;
	saved[REG_CR2] = delivery->signal.fault_address;
	saved[REG_OLDMASK] = *context_mask(&context) = thread->signals.mask;
	context.uc_mcontext.fpregs = (fpregset_t)fp_state;
	context.uc_stack = *stack;

	struct signal_frame frame = { .restorer = delivery->action.restorer, .info = delivery->signal.info };
	memcpy(frame.context, &context, CONTEXT_SIZE);
	size_t size = delivery->action.flags & SA_SIGINFO ? sizeof(frame) : offsetof(struct signal_frame, info);
	return user_write(fp_state, real->uc_mcontext.fpregs, fp_state_size(real)) && user_write(address, &frame, size)
		       ? address
		       : 0;
}

static uint64_t handled_faults(const struct thread *thread)
{
	uint64_t signals = 0;
	for (uint32_t i = 0; i < thread->signals.handled_count; i++)
		signals |= thread->signals.handled[i].signal_bit;
	return signals;
}

uint64_t signals_in_hand(const struct thread *thread)
{
	return thread->signals.mask | handled_faults(thread);
}

void signals_note_stack(struct thread *thread)
{
	struct thread_signals *signals = &thread->signals;
	uint64_t stack_pointer = thread->state.registers.rsp;
	for (; signals->handled_count; signals->handled_count--) {
		const struct handled_fault *last = &signals->handled[signals->handled_count - 1];
		if (stack_pointer >= last->lowest && stack_pointer <= last->frame)
			break;
	}
	if (thread->state.encoder.ring.page)
		thread->state.encoder.ring.page->faults_in_hand = handled_faults(thread);
}

/* Any signal that takes the thread to another stack counts, so that the fault beneath it is not taken to be over. */
static void note_handler(struct thread *thread, int signal, uint64_t frame)
{
	struct thread_signals *signals = &thread->signals;
	uint64_t bottom = (uint64_t)signals->stack.ss_sp, bit = SIGNAL_BIT(signal) & CORE_DUMPING_SIGNALS;
	if ((bit || signals->handled_count) && signals->handled_count < MAX_NESTED_FAULTS)
		signals->handled[signals->handled_count++] =
			(struct handled_fault){ bit, frame - bottom < signals->stack.ss_size ? bottom : 0,
						frame + sizeof(uint64_t) };
}

static void enter_handler(struct thread_state *state, ucontext_t *real, void *argument)
{
	struct thread *thread = (struct thread *)state;
	struct delivery *delivery = argument;
	int signal = delivery->signal.info.si_signo;
	uint64_t frame = write_frame(thread, delivery, real);
	delivery->has_failed = !frame;
	if (!frame)
		return;

	note_handler(thread, signal, frame);
	struct registers *registers = &state->registers;
	registers->rip = delivery->action.handler;
	registers->rsp = frame;
	registers->rdi = signal;
	registers->rsi = frame + offsetof(struct signal_frame, info);
	registers->rdx = frame + offsetof(struct signal_frame, context);
	registers->rax = 0;
	registers->flags &= ~(DIRECTION_FLAG | RESUME_FLAG | TRAP_FLAG);
	if (thread->signals.stack.ss_flags & STACK_AUTODISARMS)
		thread->signals.stack = (stack_t){ .ss_flags = SS_DISABLE };
	thread->signals.has_call_mask = false;
	signals_set_mask(thread, delivery->mask | delivery->action.mask |
					 (delivery->action.flags & SA_NODEFER ? 0 : SIGNAL_BIT(signal)));
	*context_mask(real) = signals_real_mask(thread);
	/* The kernel then resets the vector registers, as it does for a handler. */
	real->uc_mcontext.fpregs = NULL;
}

static void report_fault(struct thread *thread, const siginfo_t *info, bool is_handled)
{
	if (!signal_dumps_core(info->si_signo))
		return;
	thread_report_name(thread);
	bool was_sent = info->si_code <= 0;
	link_request(&thread->process->link,
		     &(struct link_request){
			     .message = { .kind = SOFT_FAULT,
					  .fault = { .signal = info->si_signo,
						     .code = info->si_code,
						     .address = was_sent ? 0 : (uint64_t)info->si_addr,
						     .ip = thread->state.registers.rip,
						     .blocked_signals = signals_in_hand(thread),
						     .sender = signal_has_sender(info->si_code) ? info->si_pid : 0,
						     .handled = is_handled } } });
}

static uint64_t mask_in_force(const struct thread *thread)
{
	return thread->signals.has_call_mask ? thread->signals.call_mask : thread->signals.mask;
}

static struct signal_action take_action(struct thread *thread, int signal, bool resets)
{
	runtime_lock(thread);
	struct signal_action *stored = &thread->process->actions[signal], action = *stored;
	if (resets)
		action.handler = HANDLER_DEFAULT;
	if (resets || (action.handler > HANDLER_IGNORE && action.flags & SA_RESETHAND)) {
		stored->handler = HANDLER_DEFAULT;
		signal_install(thread->process, signal);
	}
	runtime_unlock(thread);
	return action;
}

/* Returns whether the real mask has been brought up to date. */
static bool deliver(struct thread *thread, struct kept_signal *kept, bool is_forced)
{
	struct delivery delivery = { .signal = *kept, .mask = mask_in_force(thread) };
	const siginfo_t *info = &delivery.signal.info;
	int signal = info->si_signo;
	bool is_blocked = delivery.mask & SIGNAL_BIT(signal);
	kept->info.si_signo = 0;
	if (is_blocked && !is_forced) {
		signal_requeue(thread, info);
		return false;
	}
	delivery.action =
		take_action(thread, signal,
			    is_forced && (is_blocked || thread->process->actions[signal].handler == HANDLER_IGNORE));
	bool is_default = delivery.action.handler == HANDLER_DEFAULT;
	if (is_default && SIGNAL_BIT(signal) & STOP_SIGNALS) {
		signal_requeue(thread, info);
		return false;
	}
	/* The kernel shields the first process of a pid namespace from signals that it has no handler for. */
	if (delivery.action.handler == HANDLER_IGNORE ||
	    (is_default && (SIGNAL_BIT(signal) & HARMLESS_SIGNALS || (thread->process->pid == 1 && !is_forced))))
		return false;

	if (signal_dumps_core(signal)) {
		session_check_link(thread, true);
		session_follow(thread);
	}
	encoder_interrupt(&thread->state.encoder, thread->state.registers.rip);
	if (is_default) {
		ending_begin(thread, signal_dumps_core(signal));
		report_fault(thread, info, false);
		ending_by_signal(thread, info);
	}
	report_fault(thread, info, true);
	with_signal_frame(thread, enter_handler, &delivery);
	if (delivery.has_failed) {
		take_action(thread, SIGSEGV, signal == SIGSEGV);
		signal_raise_fault(thread,
				   (struct kept_signal){ .info = { .si_signo = SIGSEGV, .si_code = SI_KERNEL } });
	}
	return !delivery.has_failed;
}

void signal_raise_fault(struct thread *thread, struct kept_signal fault)
{
	thread->signals.fault = fault;
	thread->state.has_signal = true;
}

static bool is_deliverable(const struct kept_signal *kept, uint64_t mask)
{
	return kept->info.si_signo && !(mask & SIGNAL_BIT(kept->info.si_signo));
}

bool signals_are_deliverable(const struct thread *thread, uint64_t mask)
{
	const struct thread_signals *signals = &thread->signals;
	for (const struct kept_signal *sent = signals->sent; sent < signals->sent + FAULT_SIGNAL_COUNT; sent++)
		if (is_deliverable(sent, mask) &&
		    thread->process->actions[sent->info.si_signo].handler != HANDLER_IGNORE)
			return true;
	return signals->fault.info.si_signo || signals->ordinary.info.si_signo;
}

void signals_deliver(struct thread *thread)
{
	struct thread_signals *signals = &thread->signals;
	thread->state.has_signal = false;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	while (signals->fault.info.si_signo)
		deliver(thread, &signals->fault, true);
	for (struct kept_signal *sent = signals->sent; sent < signals->sent + FAULT_SIGNAL_COUNT; sent++)
		if (is_deliverable(sent, mask_in_force(thread)))
			deliver(thread, sent, false);
	if (signals->ordinary.info.si_signo && !deliver(thread, &signals->ordinary, false))
		set_real_mask(signals_real_mask(thread));
	signals->has_call_mask = false;
}

bool signals_are_held(const struct thread *thread)
{
	bool any = false;
	for (size_t i = 0; i < FAULT_SIGNAL_COUNT; i++)
		any |= thread->signals.sent[i].info.si_signo != 0;
	return any;
}

void signals_requeue_held(struct thread *thread)
{
	for (size_t i = 0; i < FAULT_SIGNAL_COUNT; i++) {
		siginfo_t info = thread->signals.sent[i].info;
		thread->signals.sent[i].info.si_signo = 0;
		if (!info.si_signo)
			continue;
		/* One that was sent to the process may go to another thread. Only the first can keep its sender. */
		if (info.si_code != SI_USER && info.si_code != SI_QUEUE)
			signal_requeue(thread, &info);
		else if (SYSCALL(SYS_rt_sigqueueinfo, thread->process->pid, info.si_signo, &info) < 0)
			SYSCALL(SYS_kill, thread->process->pid, info.si_signo);
	}
}

/*
 * The real call is made on a copy of the frame, which leads back into the runtime. So the kernel checks and loads the
 * vector registers, and sets the mask in the same step.
 */
long emulate_sigreturn(struct thread *thread)
{
	struct registers *registers = &thread->state.registers;
	ucontext_t programs, real;
	if (!user_read(&programs, registers->rsp, CONTEXT_SIZE)) {
		signal_raise_fault(thread,
				   (struct kept_signal){ .info = { .si_signo = SIGSEGV, .si_code = SI_KERNEL } });
		return 0;
	}
	memcpy(&real, &programs, CONTEXT_SIZE);
	greg_t *saved = real.uc_mcontext.gregs;
	saved[REG_RIP] = (greg_t)guarded_return;
	saved[REG_RSP] = (greg_t)&real;
	saved[REG_RAX] = saved[REG_EFL] = 0;
	saved[REG_CSGSFS] = USER_CS | (greg_t)USER_SS << 48;
	real.uc_stack = thread_signal_stack(thread);
	*context_mask(&real) &= ~FAULT_SIGNALS;
	long r = guarded_system_call(&(struct registers){ .rax = SYS_rt_sigreturn, .rsp = (uint64_t)&real });
	if (r == CALL_NOT_ENTERED)
		return r;

	uint64_t flags = registers->flags;
	memcpy(registers, programs.uc_mcontext.gregs, sizeof(*registers));
	registers->flags = (flags & ~RESTORED_FLAGS) | (registers->flags & RESTORED_FLAGS);
	signals_set_stack(thread, programs.uc_stack, registers->rsp);
	signals_set_mask(thread, *context_mask(&programs));
	return 0;
}
