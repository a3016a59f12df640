/* SPDX-License-Identifier: MIT */
#include "ptd/source/percpu/cpu_rings.h"

#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

#include "libptbuf/event.h"
#include "ptd/source/percpu/percpu.h"
#include "ptd/source/percpu/sideband.h"
#include "ptd/topdown/topdown.h"

int cpu_rings_open_event(struct cpu_rings *rings, enum ring_kind kind, const struct perf_event_attr *attr, int target,
			 uint64_t ring_bytes, struct ptbuf_error *error)
{
	struct percpu *percpu = rings->percpu;
	struct event_set *set = VEC_LAST(&rings->sets);
	struct perf_event_attr inherited = *attr;
	inherited.inherit = percpu->scope == PTBUF_SCOPE_FAMILY;
	inherited.use_clockid = percpu->ops->uses_monotonic_clock;
	inherited.clockid = inherited.use_clockid ? CLOCK_MONOTONIC : 0;
	int fd = event_syscall(&inherited, percpu->scope, target, rings->cpu);
	if (fd < 0)
		return event_explain(&percpu->host, attr, percpu->scope, fd, error);
	set->fds[kind] = fd;

	if (rings->mapped[kind])
		return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, rings->sets.items[0].fds[kind]) < 0
			       ? FAIL_ERRNO(error, "cannot join thread %d to the rings of CPU %d", target, rings->cpu)
			       : 0;
	if (attr->write_backward)
		return ring_map_backward(fd, ring_bytes, &rings->mapped[kind], error);
	struct ptbuf_ring_options options = { .size = sizeof(options), .data_bytes = ring_bytes };
	return ptbuf_ring_map(fd, &options, &rings->mapped[kind], error);
}

static int open_tasks(struct cpu_rings *rings, int target, struct ptbuf_error *error)
{
	struct perf_event_attr attr = sideband_dummy_attr();
	attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	/* A mapped file must be opened while its process still lives. */
	attr.watermark = 1;
	attr.wakeup_watermark = 1;
	return cpu_rings_open_event(rings, RING_TASKS, &attr, target, rings->percpu->sizes.tasks, error);
}

/* Counters need no ring. Those that follow a thread are bound to no CPU, and are kept with the first CPU's events. */
static int open_topdown(struct cpu_rings *rings, int target, bool at_exec, struct ptbuf_error *error)
{
	struct percpu *percpu = rings->percpu;
	bool is_family = percpu->scope == PTBUF_SCOPE_FAMILY;
	if (!percpu->request->topdown || (is_family ? rings != percpu->cpus.items : !rings->is_traced))
		return 0;
	struct topdown_target counted = { percpu->scope, target, is_family ? -1 : rings->cpu, at_exec };
	return topdown_counters_open(percpu->request->topdown, &counted, &VEC_LAST(&rings->sets)->topdown, error);
}

int cpu_rings_add_set(struct cpu_rings *rings, int target, bool at_exec, struct ptbuf_error *error)
{
	struct event_set set = { .fds = { -1, -1, -1 }, .group_fds = { -1, -1, -1, -1 }, .thread_fd = -1 };
	if (!VEC_PUSH(&rings->sets, set))
		return FAIL_NO_MEMORY(error);

	/* Trace comes last: a thread that is born meanwhile and inherits it has then inherited the sideband too. */
	int r = open_tasks(rings, target, error);
	if (r >= 0 && rings->is_traced)
		r = rings->percpu->ops->open_set(rings, target, at_exec, error);
	if (r >= 0)
		r = open_topdown(rings, target, at_exec, error);
	if (r < 0)
		cpu_rings_drop_set(rings);
	return r;
}

void cpu_rings_enable_set(struct cpu_rings *rings, bool at_exec)
{
	ioctl(VEC_LAST(&rings->sets)->fds[RING_TASKS], PERF_EVENT_IOC_ENABLE, 0);
	if (rings->is_traced)
		rings->percpu->ops->enable_set(rings, at_exec);
}

static void close_set(struct cpu_rings *rings, struct event_set *set)
{
	topdown_counters_close(TAKE(set->topdown));
	closep(&set->thread_fd);
	for (size_t i = 0; i < MAX_GROUP_FDS; i++)
		closep(&set->group_fds[i]);
	if (rings->percpu->ops->close_set)
		rings->percpu->ops->close_set(rings, set);
	for (int kind = RING_KINDS; kind-- > 0;)
		closep(&set->fds[kind]);
}

void cpu_rings_drop_set(struct cpu_rings *rings)
{
	if (rings->sets.count == 1)
		cpu_rings_close(rings);
	else
		close_set(rings, &rings->sets.items[--rings->sets.count]);
}

static void stop_watching(struct cpu_rings *rings)
{
	for (int kind = 0; kind < RING_KINDS; kind++)
		rings->watches[kind] = sd_event_source_disable_unref(rings->watches[kind]);
}

void cpu_rings_close(struct cpu_rings *rings)
{
	stop_watching(rings);
	VEC_FOREACH(set, &rings->sets)
		close_set(rings, set);
	for (int kind = 0; kind < RING_KINDS; kind++)
		ptbuf_ring_close(TAKE(rings->mapped[kind]));
	if (rings->percpu->ops->close)
		rings->percpu->ops->close(rings);
	VEC_FREE(&rings->sets);
}

static bool is_idle(struct percpu *percpu)
{
	VEC_FOREACH(rings, &percpu->cpus)
		if (rings->watches[RING_TASKS])
			return false;
	return true;
}

static int on_wakeup(sd_event_source *watch, int fd, uint32_t events, void *context)
{
	struct cpu_rings *rings = context;
	struct percpu *percpu = rings->percpu;
	bool is_only_task_records = watch == rings->watches[RING_TASKS] && !(events & EPOLLHUP);
	struct ptbuf_error error;

	if (events & EPOLLHUP) {
		VEC_FOREACH(set, &rings->sets)
			for (int kind = 0; kind < RING_KINDS; kind++)
				set->ended |= set->fds[kind] == fd;
		if (cpu_rings_watch(rings, &error) < 0)
			sink_notice(percpu->sink, "%s", error.message);
	}
	percpu->source.counters.wakeups++;
	if (watch == rings->watches[RING_TRACE] && !percpu->has_refused_cpu)
		percpu->next_to_drain = rings - percpu->cpus.items;
	sideband_drain(percpu);
	if (percpu->mode == PTBUF_MODE_FULL && !is_only_task_records)
		percpu->ops->drain(percpu);
	if (events & EPOLLHUP && is_idle(percpu))
		sink_idle(percpu->sink);
	return 0;
}

static bool has_ended(const struct event_set *set)
{
	struct pollfd probe = { .fd = set->fds[RING_TASKS] };
	return set->ended || (poll(&probe, 1, 0) > 0 && probe.revents & POLLHUP);
}

static bool is_watched(const struct cpu_rings *rings, enum ring_kind kind)
{
	return kind == RING_TASKS || rings->percpu->mode == PTBUF_MODE_FULL;
}

/* A ring wakes every event that writes to it, but one whose tasks have gone reports nothing but POLLHUP. */
int cpu_rings_watch(struct cpu_rings *rings, struct ptbuf_error *error)
{
	stop_watching(rings);
	for (size_t i = rings->sets.count; i-- > 1;) {
		if (!has_ended(&rings->sets.items[i]))
			continue;
		rings->sets.items[i].ended = true;
		close_set(rings, &rings->sets.items[i]);
		rings->sets.items[i] = rings->sets.items[--rings->sets.count];
	}

	/* If the first set has ended unnoticed, its watch fires at once with EPOLLHUP, which calls this again. */
	if (!rings->sets.count || VEC_LAST(&rings->sets)->ended)
		return 0;
	const struct event_set *set = VEC_LAST(&rings->sets);
	for (int kind = 0; kind < RING_KINDS; kind++) {
		if (set->fds[kind] < 0 || !is_watched(rings, kind))
			continue;
		int r = sd_event_add_io(rings->percpu->loop, &rings->watches[kind], set->fds[kind], EPOLLIN, on_wakeup,
					rings);
		if (r < 0)
			return FAIL(error, r, "cannot watch the rings of CPU %d: %s", rings->cpu, strerror(-r));
	}
	return 0;
}
