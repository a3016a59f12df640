/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/ending.h"

#include "ptsoft/link.h"
#include "ptsoft/thread.h"
#include "ptsoft/vfork.h"

static ULong blocked_signals;

void ending_note_signal_mask(ThreadId id)
{
	vki_sigset_t mask;
	VG_(do_sys_sigprocmask)(id, VKI_SIG_SETMASK, NULL, &mask);
	blocked_signals = mask.sig[0];
}

static Bool is_handled(Int signal)
{
	vki_sigaction_fromK_t action;
	VG_(do_sys_sigaction)(signal, NULL, &action);
	return action.ksa_handler != VKI_SIG_DFL;
}

static Bool dumps_core(Int signal)
{
	switch (signal) {
	case VKI_SIGQUIT:
	case VKI_SIGILL:
	case VKI_SIGTRAP:
	case VKI_SIGABRT:
	case VKI_SIGBUS:
	case VKI_SIGFPE:
	case VKI_SIGSEGV:
	case VKI_SIGXCPU:
	case VKI_SIGXFSZ:
	case VKI_SIGSYS:
		return True;
	default:
		return False;
	}
}

/* The one place that sees every signal with its details, handled or not. The program waits while ptd copies rings. */
WRAPPER(Bool, vgPlain_gdbserver_report_signal, vki_siginfo_t *info, ThreadId id)
{
	ending_note_signal_mask(id);
	if (dumps_core(info->si_signo)) {
		thread_interrupt();
		thread_report_name(id);
		Addr ip = VG_(get_IP)(id);
		Addr address = info->si_code > 0 ? (Addr)info->_sifields._sigfault._addr : 0;
		/* The kernel saw the division in generated code. */
		if (address && info->si_signo == VKI_SIGFPE)
			address = ip;
		link_request(
			&(struct request){ .message = { .kind = SOFT_FAULT,
							.fault = { info->si_signo, info->si_code, address, ip,
								   blocked_signals, is_handled(info->si_signo) } } });
	}
	return __real_vgPlain_gdbserver_report_signal(info, id);
}

/* It would litter the program's directory with vgcore files. */
WRAPPER(void, vgPlain_make_coredump, ThreadId id, const vki_siginfo_t *info, ULong max_size)
{
	(void)id, (void)info, (void)max_size;
}

static void report_exit(Int wait_status)
{
	thread_interrupt();
	vfork_child_exits();
	link_request(&(struct request){ .message = { .kind = SOFT_EXIT, .exit = { wait_status, blocked_signals } } });
}

WRAPPER(void, vgPlain_client_exit, Int code)
{
	report_exit((code & 0xff) << 8);
	__real_vgPlain_client_exit(code);
}

WRAPPER(void, vgPlain_kill_self, Int signal)
{
	report_exit(signal);
	__real_vgPlain_kill_self(signal);
}
