/* SPDX-License-Identifier: MIT */
/* What counts as a crash. The recorder decides by this when to save a trace, and the decoder what the trace is about.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* In a signal mask, bit 0 is signal 1. */
#define SIGNAL_BIT(signal) (1ULL << ((signal)-1))

#define CORE_DUMPING_SIGNALS                                                                                         \
	(SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(SIGBUS) | \
	 SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGXCPU) | SIGNAL_BIT(SIGXFSZ) | SIGNAL_BIT(SIGSYS))

static inline bool signal_dumps_core(int signal)
{
	return signal >= 1 && signal <= 64 && CORE_DUMPING_SIGNALS & SIGNAL_BIT(signal);
}

/* Whether a signal with this si_code came from a process, and so has an si_pid. */
static inline bool signal_has_sender(int code)
{
	return code == SI_USER || code == SI_TKILL || code == SI_QUEUE;
}

/* Whether a process that dies of this signal has crashed. */
static inline bool is_crash_signal(int signal)
{
	return signal_dumps_core(signal) || signal == SIGKILL;
}

/*
 * A shell exits with 137 when its command died of SIGKILL, and that kill is then why the script failed. With any other
 * exit code, a child that was killed is taken for a helper that the script ended on purpose.
 */
static inline bool exit_code_reports_kill(int exit_code)
{
	return exit_code == 128 + SIGKILL;
}
