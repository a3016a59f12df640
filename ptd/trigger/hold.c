/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/hold.h"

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
struct hold {
	struct hold_list *list; /* NULL once nobody wants it */
	struct hold *next;
	pid_t pid;
	hold_handler *handler;
	void *userdata;
	unsigned stops;
};

static void leave_list(struct hold *hold)
{
	if (hold->list)
		LL_DELETE(hold->list->first, hold);
	hold->list = NULL;
}

static void hold_free(void *userdata)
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

static bool goes_on(struct hold *hold, int stop)
{
	if (!hold->list || (stop != STOP_EXEC && stop != STOP_SYSCALL) || ++hold->stops > STOPS_MAX)
		return false;
	return !may_have_mapped_code(hold->pid, stop) || !hold->handler(hold->userdata, hold->pid);
}

static int on_stop(sd_event_source *source, const siginfo_t *info, void *userdata)
{
	struct hold *hold = userdata;
	if (info->si_code == CLD_TRAPPED) {
		int stop = info->si_status;
		if (goes_on(hold, stop)) {
			ptrace(PTRACE_SYSCALL, hold->pid, NULL, NULL);
			return 0;
		}
		/* Any stop that is not of our making is a signal, which the process must still get. */
		long signal = stop < NSIG ? stop : 0;
		if (ptrace(PTRACE_DETACH, hold->pid, NULL, signal) < 0)
			return 0; /* it was killed, and its parent cannot reap it until we have heard so */
	}
	sd_event_source_set_floating(source, false); /* drops the last reference */
	return 0;
}

void hold_start(struct hold_list *list, sd_event *loop, pid_t pid, hold_handler *handler, void *userdata)
{
	sd_event_source *source;
	struct hold *hold = malloc(sizeof(*hold));
	if (!hold || sd_event_add_child(loop, &source, pid, WSTOPPED | WEXITED, on_stop, hold) < 0) {
		free(hold);
		return;
	}
	*hold = (struct hold){ .list = list, .pid = pid, .handler = handler, .userdata = userdata };
	LL_PREPEND(list->first, hold);
	sd_event_source_set_destroy_callback(source, hold_free);
	if (ptrace(PTRACE_SEIZE, pid, NULL, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) == 0) {
		sd_event_source_set_enabled(source, SD_EVENT_ON);
		sd_event_source_set_floating(source, true);
	}
	sd_event_source_unref(source);
}

void hold_end_all(struct hold_list *list)
{
	while (list->first) {
		ptrace(PTRACE_INTERRUPT, list->first->pid, NULL, NULL);
		leave_list(list->first);
	}
}
