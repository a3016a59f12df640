/* SPDX-License-Identifier: MIT */
/* What the machine and this process's privileges mean for tracing, read from /proc and /sys below a root folder. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "libptbuf/ptbuf.h"

#define HOST_ONLINE_CPUS "sys/devices/system/cpu/online"
#define HOST_PMUS "sys/bus/event_source/devices"

enum {
	HOST_DEBIAN_PARANOID = 3 /* from this level on Debian's kernels allow perf events to CAP_SYS_ADMIN alone */
};

/* Whatever cannot be read is left zero. */
struct host {
	char vendor[16];
	char model_name[64];
	unsigned family, model, stepping;
	bool has_pt_flag;
	bool is_guest;
	cpu_set_t online_cpus;

	uint64_t memory_bytes;

	int paranoid;
	bool ignores_high_paranoid; /* it takes HOST_DEBIAN_PARANOID and above as 2, as mainline kernels do */
	uint64_t mlock_bytes_per_cpu;
	uint64_t memlock_limit; /* UINT64_MAX when there is none */
	bool has_sys_admin, has_perfmon, has_ipc_lock;
};

void host_read(const char *root, struct host *ret);

/* Reads the first line of a small file below `root`, without its newline. */
int host_read_line(const char *root, const char *path, char *buffer, size_t size);

/* Reads a list such as "0-2,5". Without the file the set is empty. */
void host_read_cpus(const char *root, const char *path, cpu_set_t *cpus);

/* Says why the kernel has no intel_pt PMU, and what to change. Yields -ENODEV. */
int host_explain_no_pt(const struct host *host, struct ptbuf_error *error);

/* Whether perf_event_paranoid lets this process open such an event: -EACCES, with the cure, when it does not. */
int host_check_permission(const struct host *host, bool cpu_wide, bool kernel, struct ptbuf_error *error);

uint64_t host_memory_budget(const struct host *host);

/* The id of the signal_deliver tracepoint; 0 when tracefs is out of reach or this process may not use it. */
uint64_t host_signal_tracepoint(const char *root, const struct host *host);

/* Lists processes that have an AUX ring mapped, as "perf (pid 12), ptd (pid 34)". False when none can be seen. */
bool host_name_tracers(const char *root, char *buffer, size_t size);
