/* SPDX-License-Identifier: MIT */
#include "ptd/topdown/topdown.h"

#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "protocol/topdown_plan.h"

struct topdown_counters {
	LIST_ENTRY(topdown_counters) link;
	struct topdown *topdown;
	int fds[TOPDOWN_MAX_PMUS][TOPDOWN_MAX_EVENTS];
	size_t fd_counts[TOPDOWN_MAX_PMUS];
};

struct topdown {
	struct topdown_plan plan;
	struct trace_record_topdown closed[TOPDOWN_MAX_PMUS]; /* the totals of the counters that have been closed */
	LIST_HEAD(, topdown_counters) open;
};

int topdown_new(const char *root, struct topdown **ret, struct ptbuf_error *error)
{
	AUTO(topdown_freep) struct topdown *topdown = calloc(1, sizeof(*topdown));
	if (!topdown)
		return FAIL_NO_MEMORY(error);
	int r = topdown_plan_make(root, &topdown->plan, error);
	if (r >= 0)
		*ret = TAKE(topdown);
	return r;
}

void topdown_free(struct topdown *topdown)
{
	free(topdown);
}

/* A group is on the CPU as a whole or not at all, so its shares need no scaling when it has had to take turns. */
static void add_counts(const struct topdown_counters *counters, size_t index, struct trace_record_topdown *totals)
{
	const struct topdown_group *group = &counters->topdown->plan.groups[index];
	struct {
		uint64_t count;
		uint64_t values[TOPDOWN_MAX_EVENTS];
	} reading = { 0 };
	if (counters->fd_counts[index] < group->event_count ||
	    read(counters->fds[index][0], &reading, (1 + group->event_count) * sizeof(uint64_t)) < 0)
		return;

	const uint64_t *causes = reading.values + group->has_slots;
	totals->slots += group->has_slots ? reading.values[0] : 0;
	for (size_t i = 0; i < TRACE_TOPDOWN_CAUSES; i++) {
		totals->causes[i] += causes[i];
		totals->parts[i] += causes[TRACE_TOPDOWN_CAUSES + i];
	}
}

void topdown_counters_close(struct topdown_counters *counters)
{
	if (!counters)
		return;
	for (size_t i = 0; i < counters->topdown->plan.group_count; i++) {
		add_counts(counters, i, &counters->topdown->closed[i]);
		while (counters->fd_counts[i])
			close(counters->fds[i][--counters->fd_counts[i]]);
	}
	LIST_REMOVE(counters, link);
	free(counters);
}
DEFINE_CLEANUP(struct topdown_counters *, topdown_counters_close)

static int open_group(struct topdown_counters *counters, size_t index, const struct topdown_target *target,
		      struct ptbuf_error *error)
{
	const struct topdown_group *group = &counters->topdown->plan.groups[index];
	unsigned long flags = PERF_FLAG_FD_CLOEXEC | (target->scope == PTBUF_SCOPE_CGROUP ? PERF_FLAG_PID_CGROUP : 0);
	int *fds = counters->fds[index];

	for (size_t i = 0; i < group->event_count; i++) {
		/* Slots must start from zero with its members in place, so the leader waits for them. */
		struct perf_event_attr attr = group->events[i];
		attr.disabled = i == 0;
		attr.enable_on_exec = i == 0 && target->at_exec;
		attr.inherit = target->scope == PTBUF_SCOPE_FAMILY;
		fds[i] = syscall(SYS_perf_event_open, &attr, target->scope == PTBUF_SCOPE_CPU ? -1 : target->target,
				 target->cpu, i ? fds[0] : -1, flags);
		if (fds[i] < 0)
			return FAIL_ERRNO(error, "cannot open the top-down counters of %s", group->pmu);
		counters->fd_counts[index]++;
	}
	if (!target->at_exec && ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0) < 0)
		return FAIL_ERRNO(error, "cannot start the top-down counters of %s", group->pmu);
	return 0;
}

int topdown_counters_open(struct topdown *topdown, const struct topdown_target *target, struct topdown_counters **ret,
			  struct ptbuf_error *error)
{
	AUTO(topdown_counters_closep) struct topdown_counters *counters = calloc(1, sizeof(*counters));
	if (!counters)
		return FAIL_NO_MEMORY(error);
	counters->topdown = topdown;
	LIST_INSERT_HEAD(&topdown->open, counters, link);

	for (size_t i = 0; i < topdown->plan.group_count; i++) {
		bool is_there = target->cpu < 0 || CPU_ISSET(target->cpu, &topdown->plan.groups[i].cpus);
		int r = is_there ? open_group(counters, i, target, error) : 0;
		if (r < 0)
			return r;
	}
	*ret = TAKE(counters);
	return 0;
}

size_t topdown_pmu_count(const struct topdown *topdown)
{
	return topdown ? topdown->plan.group_count : 0;
}

const char *topdown_read(const struct topdown *topdown, size_t index, struct trace_record_topdown *ret)
{
	*ret = topdown->closed[index];
	ret->level = topdown->plan.groups[index].level;
	for (const struct topdown_counters *counters = LIST_FIRST(&topdown->open); counters;
	     counters = LIST_NEXT(counters, link))
		add_counts(counters, index, ret);
	return topdown->plan.groups[index].pmu;
}
