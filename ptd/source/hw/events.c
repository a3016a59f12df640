/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/events.h"

#include <string.h>
#include <sys/ioctl.h>

#include "ptd/source/hw/full.h"
#include "ptd/source/hw/group_events.h"
#include "ptd/source/hw/siblings.h"
#include "ptd/source/percpu/sideband.h"

enum {
	MAX_KEPT_STARTS = 64
};

static bool follows_running_sets(const struct hw *hw)
{
	return hw->percpu.mode == PTBUF_MODE_FULL && hw->percpu.scope == PTBUF_SCOPE_FAMILY;
}

static void take_itrace_start(void *context, const struct perf_event_header *record)
{
	struct hw_cpu *cpu = context;
	if (cpu->hw->percpu.mode == PTBUF_MODE_FULL) {
		sideband_queue(&cpu->hw->percpu, record);
		return;
	}
	if (cpu->starts.count == MAX_KEPT_STARTS)
		memmove(cpu->starts.items, cpu->starts.items + 1, --cpu->starts.count * sizeof(*cpu->starts.items));
	if (record->size == sizeof(struct itrace_start))
		(void)VEC_PUSH(&cpu->starts, *(const struct itrace_start *)record);
}

static int open_switches(struct hw_cpu *cpu, int target, struct ptbuf_error *error)
{
	struct perf_event_attr attr = sideband_dummy_attr();
	attr.context_switch = 1;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
	attr.write_backward = cpu->hw->percpu.mode == PTBUF_MODE_SNAPSHOT;
	attr.watermark = 1;
	attr.wakeup_watermark = cpu->hw->percpu.sizes.switches / EVENT_WAKEUPS_PER_RING;
	return cpu_rings_open_event(cpu->rings, RING_SWITCHES, &attr, target, cpu->hw->percpu.sizes.switches, error);
}

static int open_trace(struct hw_cpu *cpu, int target, bool at_exec, struct ptbuf_error *error)
{
	struct hw *hw = cpu->hw;
	bool enable_on_exec = at_exec && !hw->percpu.is_paused;
	if (cpu->event)
		return event_add_thread(cpu->event, target, enable_on_exec, error);

	struct ptbuf_event_options options = { .size = sizeof(options),
					       .config = &hw->config,
					       .aux_bytes = hw->percpu.sizes.aux,
					       .mode = hw->percpu.mode,
					       .scope = hw->percpu.scope,
					       .target = target,
					       .cpu = cpu->number,
					       .flags = enable_on_exec ? PTBUF_EVENT_ENABLE_ON_EXEC : 0 };
	int r = ptbuf_event_open(hw->pmu, &options, &cpu->event, error);
	if (r < 0)
		return r;
	event_set_start_handler(cpu->event, take_itrace_start, cpu);
	if (follows_running_sets(hw))
		event_set_restart_handler(cpu->event, full_switch_recent);

	struct perf_event_attr *described = &hw->percpu.source.setup.events[0];
	*described = *event_attr(cpu->event);
	described->mmap = described->mmap2 = described->comm = described->comm_exec = 1;
	described->read_format = 0;
	described->task = described->context_switch = 1;
	described->ksymbol = described->text_poke = hw->config.kernel;
	return ptbuf_event_fd(cpu->event);
}

/* The kernel gives out the lowest free descriptor, so the newest shows how many are in use. */
static void spare_descriptors(struct hw *hw, int newest_fd)
{
	if (!hw->fault_sampler || newest_fd < getdtablesize() / 4 * 3)
		return;
	VEC_FOREACH(rings, &hw->percpu.cpus)
		VEC_FOREACH(set, &rings->sets)
			for (int i = 0; i < FAULT_SAMPLER_FDS; i++)
				closep(&(int){ TAKE_FD(set->group_fds[i]) });
	fault_sampler_free(TAKE(hw->fault_sampler));
	sink_notice(hw->percpu.sink,
		    "descriptors are running short, so the kernel will not set the trace aside at a fault, and a "
		    "crash handler may overwrite it: raise `ulimit -n`, or use ptctl exec");
}

int events_open_set(struct cpu_rings *rings, int target, bool at_exec, struct ptbuf_error *error)
{
	struct hw_cpu *cpu = hw_cpu_of(rings);
	int r = open_switches(cpu, target, error);
	if (r >= 0)
		r = open_trace(cpu, target, at_exec, error);
	if (r < 0)
		return r;
	struct event_set *set = VEC_LAST(&rings->sets);
	set->fds[RING_TRACE] = r;
	if (follows_running_sets(cpu->hw) && !running_sets_add(&cpu->running, set))
		return FAIL_NO_MEMORY(error);
	if (cpu == cpu->hw->cpus.items)
		set->thread_fd = siblings_separate_children(cpu->hw, target);
	spare_descriptors(cpu->hw, r);

	/* If this fails a crash is still saved, only with less protection from being overwritten. */
	if (cpu->hw->fault_sampler) {
		struct fault_leader leader = { r, event_attr(cpu->event), rings->percpu->scope, target, cpu->number };
		(void)fault_sampler_join(cpu->hw->fault_sampler, &leader, set->group_fds, NULL);
	}
	return group_events_open(cpu, target, error);
}

void events_enable_set(struct cpu_rings *rings, bool at_exec)
{
	struct hw_cpu *cpu = hw_cpu_of(rings);
	const struct event_set *set = VEC_LAST(&rings->sets);
	ioctl(set->fds[RING_SWITCHES], PERF_EVENT_IOC_ENABLE, 0);
	event_start_thread(cpu->event, set->fds[RING_TRACE], !rings->percpu->is_paused, at_exec);
}

void events_close_set(struct cpu_rings *rings, struct event_set *set)
{
	struct hw_cpu *cpu = hw_cpu_of(rings);
	running_sets_remove(&cpu->running, set);
	if (cpu->event)
		event_remove_thread(cpu->event, TAKE_FD(set->fds[RING_TRACE]));
}

void events_close(struct cpu_rings *rings)
{
	struct hw *hw = hw_of(rings->percpu);
	if (rings >= rings->percpu->cpus.items + hw->cpus.count)
		return; /* the source failed to open before it had listed this CPU */
	struct hw_cpu *cpu = hw_cpu_of(rings);
	ptbuf_ring_close(TAKE(cpu->samples));
	ptbuf_event_close(TAKE(cpu->event));
	running_sets_clear(&cpu->running);
	VEC_FREE(&cpu->marks);
	VEC_FREE(&cpu->starts);
}

void events_queue_sideband(struct cpu_rings *rings)
{
	struct hw_cpu *cpu = hw_cpu_of(rings);
	if (cpu->event)
		(void)event_read_records(cpu->event, NULL);
}
