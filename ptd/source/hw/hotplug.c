/* SPDX-License-Identifier: MIT */
/*
 * CPUs that came or went. One that was offline at the start has no lane. One that goes offline keeps the events of
 * tasks, but the kernel ends its CPU-wide events for good, and without a record.
 */
#include <sys/stat.h>

#include "ptd/source/hw/state.h"

/* The kernel removes this folder when the CPU goes offline, and makes a new one when it is back. */
uint64_t hotplug_generation(int cpu)
{
	char path[64];
	struct stat status;
	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology", cpu);
	return stat(path, &status) == 0 ? status.st_ino : 0;
}

static void report(struct hw *hw, int cpu, uint64_t position, const char *what_happened)
{
	if (!CPU_ISSET(cpu, &hw->told_of_hotplug))
		sink_notice(hw->session, "CPU %d %s after tracing began, and is not traced: start the session again",
			    cpu, what_happened);
	CPU_SET(cpu, &hw->told_of_hotplug);
	hw_report_loss(&(struct lane){ .hw = hw, .cpu = cpu }, TRACE_LOSS_TRACING_OFF, position, hw_now(hw), 0);
}

void hotplug_report(struct hw *hw)
{
	cpu_set_t online;
	host_read_cpus(NULL, HOST_ONLINE_CPUS, &online);
	for (int cpu = 0; hw->scope != PTBUF_SCOPE_CPU && cpu < CPU_SETSIZE; cpu++)
		if (!CPU_ISSET(cpu, &hw->pmu->host.online_cpus) &&
		    (CPU_ISSET(cpu, &online) || CPU_ISSET(cpu, &hw->told_of_hotplug)))
			report(hw, cpu, 0, "came online");

	VEC_FOREACH(lane, &hw->lanes)
		if (hw->scope != PTBUF_SCOPE_FAMILY && lane->event && lane->generation != hotplug_generation(lane->cpu))
			report(hw, lane->cpu, hw->mode == PTBUF_MODE_FULL ? lane->event->consumed : hw->sizes.aux,
			       "went offline");
}
