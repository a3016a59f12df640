/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/hotplug.h"

#include <sys/stat.h>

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
		sink_notice(hw->percpu.sink,
			    "CPU %d %s after tracing began, and is not traced: start the session again", cpu,
			    what_happened);
	CPU_SET(cpu, &hw->told_of_hotplug);
	percpu_report_loss(&hw->percpu, cpu, TRACE_LOSS_TRACING_OFF, position, hw_now(hw), 0);
}

void hotplug_report(struct hw *hw)
{
	cpu_set_t online;
	host_read_cpus(NULL, HOST_ONLINE_CPUS, &online);
	for (int cpu = 0; hw->percpu.scope != PTBUF_SCOPE_CPU && cpu < CPU_SETSIZE; cpu++)
		if (!CPU_ISSET(cpu, &hw->percpu.host.online_cpus) &&
		    (CPU_ISSET(cpu, &online) || CPU_ISSET(cpu, &hw->told_of_hotplug)))
			report(hw, cpu, 0, "came online");

	VEC_FOREACH(cpu, &hw->cpus)
		if (hw->percpu.scope != PTBUF_SCOPE_FAMILY && cpu->event &&
		    cpu->generation != hotplug_generation(cpu->number))
			report(hw, cpu->number,
			       hw->percpu.mode == PTBUF_MODE_FULL ? event_consumed(cpu->event) : hw->percpu.sizes.aux,
			       "went offline");
}
