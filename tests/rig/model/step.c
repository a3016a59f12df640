// SPDX-License-Identifier: GPL-2.0
/*
 * Follows unmodified programs by single-stepping them. Every return to user mode sets the trap flag if the unit is
 * tracing and clears it if not, which covers exec, fork, signals and migration. A return that does not follow one of
 * those traps or a system call means that an interrupt or a fault came between.
 */
#include <linux/kdebug.h>
#include <linux/perf_event.h>
#include <linux/ptrace.h>
#include <linux/sched/task_stack.h>
#include <linux/smp.h>
#include <linux/tracepoint.h>
#include <linux/user-return-notifier.h>

#include <asm/debugreg.h>
#include <asm/trapnr.h>
#include <asm/unistd.h>

#include "model.h"

#define STEPS_PER_TURN 256

static DEFINE_PER_CPU(unsigned int, steps_taken);
static DEFINE_PER_CPU(struct user_return_notifier, return_notifiers);
static struct tracepoint *sys_enter;

static bool debugger_is_stepping(void)
{
	return test_thread_flag(TIF_SINGLESTEP);
}

static bool traces_user_mode(const struct unit *unit)
{
	return unit_is_live(unit) && (unit->ctl & RTIT_CTL_USR) && !personality.feed_only;
}

static unsigned long context_switches(void)
{
	return current->nvcsw + current->nivcsw;
}

static void retire(struct unit *unit, const struct pt_regs *regs)
{
	struct stepper *stepper = &unit->stepper;

	if (!stepper->armed || stepper->task != current)
		return;
	if (unit->encoder.packets_on) {
		struct branch branch = branch_describe(stepper->ip, regs);

		packets_retired(unit, &branch);
	}
	unit_count_instruction(unit);
	stepper->ip = regs->ip;
	stepper->armed = false;
	stepper->retired = true;
}

/* QEMU reports a step and the breakpoint that it reaches as one trap, and perf hears of it before the model does. */
void step_catch_up(struct unit *unit)
{
	if (current->thread.virtual_dr6 & DR_STEP)
		retire(unit, current_pt_regs());
}

static void on_user_return(struct user_return_notifier *notifier __always_unused)
{
	struct unit *unit = this_cpu_ptr(&units);
	struct stepper *stepper = &unit->stepper;
	struct pt_regs *regs = current_pt_regs();
	bool undisturbed = stepper->retired && stepper->task == current && stepper->ip == regs->ip &&
			   stepper->switches == context_switches();

	if (!undisturbed)
		packets_interrupted(unit);
	*stepper = (struct stepper){ .task = current, .switches = context_switches(), .ip = regs->ip };
	if (debugger_is_stepping())
		return;

	if (traces_user_mode(unit))
		packets_before_instruction(unit, regs->ip);
	stepper->armed = traces_user_mode(unit) && (unit->ctl & RTIT_CTL_BRANCH_EN);
	regs->flags = stepper->armed ? regs->flags | X86_EFLAGS_TF : regs->flags & ~X86_EFLAGS_TF;
}

static void on_system_call(void *data __always_unused, struct pt_regs *regs, long number)
{
	unsigned long flags;

	local_irq_save(flags);
	struct unit *unit = this_cpu_ptr(&units);

	/* SYSCALL left a copy of the flags in R11, where the program could see ours. */
	if ((regs->flags & X86_EFLAGS_TF) && !debugger_is_stepping()) {
		regs->flags &= ~X86_EFLAGS_TF;
		regs->r11 &= ~X86_EFLAGS_TF;
	}
	unit->stepper.armed = false;
	packets_system_call(unit);
	local_irq_restore(flags);

	if (number == __NR_ioctl && (regs->si == PERF_EVENT_IOC_DISABLE || regs->si == PERF_EVENT_IOC_ENABLE))
		feed_count_ioctl();
}

static int on_debug_trap(struct unit *unit, struct die_args *trap)
{
	unsigned long *dr6 = (unsigned long *)trap->err;

	if (!(*dr6 & DR_STEP) || debugger_is_stepping())
		return NOTIFY_DONE;
	retire(unit, trap->regs);
	/* At a PAUSE QEMU runs the next CPU. Real ones run side by side, and do not wait 100 ms for their turn. */
	if (this_cpu_inc_return(steps_taken) % STEPS_PER_TURN == 0)
		cpu_relax();
	*dr6 &= ~DR_STEP;
	current->thread.virtual_dr6 &= ~DR_STEP;
	return NOTIFY_STOP;
}

/* QEMU has no PTWRITE. */
static int on_invalid_opcode(struct unit *unit, struct pt_regs *regs)
{
	u64 payload;
	bool wide;
	unsigned int length = personality.broadwell ? 0 : branch_ptwrite(regs, &payload, &wide);

	if (!length)
		return NOTIFY_DONE;
	if (traces_user_mode(unit))
		packets_ptwrite(unit, regs->ip, payload, wide);
	regs->ip += length;
	retire(unit, regs);
	return NOTIFY_STOP;
}

static int on_exception(struct notifier_block *block __always_unused, unsigned long kind, void *data)
{
	struct die_args *trap = data;

	if (!trap->regs || !user_mode(trap->regs))
		return NOTIFY_DONE;
	if (kind == DIE_DEBUG)
		return on_debug_trap(this_cpu_ptr(&units), trap);
	if (kind == DIE_TRAP && trap->trapnr == X86_TRAP_UD)
		return on_invalid_opcode(this_cpu_ptr(&units), trap->regs);
	return NOTIFY_DONE;
}

static struct notifier_block exception_notifier = { .notifier_call = on_exception };

static void find_sys_enter(struct tracepoint *tracepoint, void *data __always_unused)
{
	if (strcmp(tracepoint->name, "sys_enter") == 0)
		sys_enter = tracepoint;
}

static void watch_user_returns(void *data __always_unused)
{
	struct user_return_notifier *notifier = this_cpu_ptr(&return_notifiers);

	notifier->on_user_return = on_user_return;
	user_return_notifier_register(notifier);
}

static void unwatch_user_returns(void *data __always_unused)
{
	user_return_notifier_unregister(this_cpu_ptr(&return_notifiers));
}

int step_init(void)
{
	for_each_kernel_tracepoint(find_sys_enter, NULL);
	if (!sys_enter)
		return -ENOENT;

	int r = tracepoint_probe_register(sys_enter, on_system_call, NULL);
	if (r < 0)
		return r;
	register_die_notifier(&exception_notifier);
	on_each_cpu(watch_user_returns, NULL, true);
	return 0;
}

void step_exit(void)
{
	on_each_cpu(unwatch_user_returns, NULL, true);
	unregister_die_notifier(&exception_notifier);
	tracepoint_probe_unregister(sys_enter, on_system_call, NULL);
	tracepoint_synchronize_unregister();
}
