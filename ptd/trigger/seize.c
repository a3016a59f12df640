/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/seize.h"

#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <utlist.h>

#include "base/macro.h"

enum {
	STOPS_MAX = 2000, /* enough for a dynamic linker to load a hundred libraries */
	STOP_SYSCALL = SIGTRAP | 0x80,
	STOP_EXEC = SIGTRAP | PTRACE_EVENT_EXEC << 8,
};

/* The event loop owns it, so that it can outlive its list until the process next stops. */
struct seized_process {
	struct seized_list *list; /* NULL once nobody wants it */
	struct seized_process *next;
	pid_t pid;
	seize_handler *handler;
	void *userdata;
	unsigned stops;
};

static void leave_list(struct seized_process *seized)
{
	if (seized->list)
		LL_DELETE(seized->list->first, seized);
	seized->list = NULL;
}

static void seized_free(void *userdata)
{
	leave_list(userdata);
	free(userdata);
}

static bool may_have_mapped_code(pid_t pid, int stop)
{
	struct user_regs_struct registers;
	if (stop == STOP_EXEC)
		return true;
	return ptrace(PTRACE_GETREGS, pid, NULL, &registers) == 0 && registers.orig_rax == SYS_mmap &&
	       (long long)registers.rax > 0;
}

static bool stays_seized(struct seized_process *seized, int stop)
{
	if (!seized->list || (stop != STOP_EXEC && stop != STOP_SYSCALL) || ++seized->stops > STOPS_MAX)
		return false;
	return !may_have_mapped_code(seized->pid, stop) || !seized->handler(seized->userdata, seized->pid);
}

static int on_stop(sd_event_source *source, const siginfo_t *info, void *userdata)
{
	struct seized_process *seized = userdata;
	if (info->si_code == CLD_TRAPPED) {
		int stop = info->si_status;
		if (stays_seized(seized, stop)) {
			ptrace(PTRACE_SYSCALL, seized->pid, NULL, NULL);
			return 0;
		}
		/* Any stop that is not of our making is a signal, which the process must still get. */
		long signal = stop < NSIG ? stop : 0;
		if (ptrace(PTRACE_DETACH, seized->pid, NULL, signal) < 0)
			return 0; /* it was killed, and its parent cannot reap it until we have heard so */
	}
	sd_event_source_set_floating(source, false); /* drops the last reference */
	return 0;
}

void seize_start(struct seized_list *list, sd_event *loop, pid_t pid, seize_handler *handler, void *userdata)
{
	sd_event_source *source;
	struct seized_process *seized = malloc(sizeof(*seized));
	if (!seized || sd_event_add_child(loop, &source, pid, WSTOPPED | WEXITED, on_stop, seized) < 0) {
		free(seized);
		return;
	}
	*seized = (struct seized_process){ .list = list, .pid = pid, .handler = handler, .userdata = userdata };
	LL_PREPEND(list->first, seized);
	sd_event_source_set_destroy_callback(source, seized_free);
	if (ptrace(PTRACE_SEIZE, pid, NULL, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) == 0) {
		sd_event_source_set_enabled(source, SD_EVENT_ON);
		sd_event_source_set_floating(source, true);
	}
	sd_event_source_unref(source);
}

void seize_end_all(struct seized_list *list)
{
	while (list->first) {
		ptrace(PTRACE_INTERRUPT, list->first->pid, NULL, NULL);
		leave_list(list->first);
	}
}
