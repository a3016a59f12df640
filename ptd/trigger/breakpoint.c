/* SPDX-License-Identifier: MIT */
#include "ptd/trigger/breakpoint.h"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "ptd/system/pid_list.h"

static struct perf_event_attr attr_for(uint64_t address)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_BREAKPOINT,
					 .size = sizeof(struct perf_event_attr),
					 .bp_type = HW_BREAKPOINT_X,
					 .bp_addr = address,
					 .bp_len = sizeof(long),
					 .sample_period = 1,
					 .disabled = address == 0,
					 .inherit = 1,
					 .remove_on_exec = 1,
					 .exclude_kernel = 1,
					 .exclude_hv = 1 };
}

int breakpoint_open(struct breakpoint *breakpoint, pid_t pid, uint64_t address, int program_fd,
		    struct ptbuf_error *error)
{
	struct perf_event_attr attr = attr_for(address);
	AUTO(pid_list_free) struct pid_list threads = { 0 };
	if (!pid_list_add_threads(&threads, pid))
		return FAIL_NO_MEMORY(error);

	breakpoint->address = address;
	VEC_FOREACH(tid, &threads.pids) {
		AUTO(closep) int fd = syscall(SYS_perf_event_open, &attr, *tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
		if (fd < 0 && errno == ESRCH)
			continue;
		if (fd < 0 && errno == ENOSPC)
			return FAIL(error, -ENOSPC,
				    "process %d has no hardware breakpoint left; a debugger may hold them", pid);
		if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd) < 0)
			return FAIL_ERRNO(error, "cannot set a breakpoint in process %d", pid);
		if (!VEC_PUSH(&breakpoint->events, TAKE_FD(fd)))
			return FAIL_NO_MEMORY(error);
	}
	return 0;
}

void breakpoint_close(struct breakpoint *breakpoint)
{
	VEC_FOREACH(fd, &breakpoint->events)
		close(*fd);
	VEC_FREE(&breakpoint->events);
}

void breakpoint_move(struct breakpoint *breakpoint, uint64_t address)
{
	struct perf_event_attr attr = attr_for(address);
	breakpoint->address = address;
	VEC_FOREACH(fd, &breakpoint->events)
		ioctl(*fd, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &attr);
}
