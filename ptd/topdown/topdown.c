/* SPDX-License-Identifier: MIT */
#include "ptd/topdown/topdown.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "libptbuf/trace/topdown.h"
#include "ptd/control/message.h"
#include "ptd/topdown/plan.h"

struct topdown_tap {
	LIST_ENTRY(topdown_tap) link;
	struct topdown *topdown;
	int fds[TOPDOWN_MAX_PMUS][TOPDOWN_MAX_EVENTS];
	size_t fd_counts[TOPDOWN_MAX_PMUS];
};

struct topdown {
	struct topdown_plan plan;
	struct trace_record_topdown closed[TOPDOWN_MAX_PMUS]; /* what the taps that are gone had counted */
	LIST_HEAD(, topdown_tap) taps;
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
static void add_counts(const struct topdown_tap *tap, size_t index, struct trace_record_topdown *totals)
{
	const struct topdown_group *group = &tap->topdown->plan.groups[index];
	struct {
		uint64_t count;
		uint64_t values[TOPDOWN_MAX_EVENTS];
	} reading = { 0 };
	if (tap->fd_counts[index] < group->event_count ||
	    read(tap->fds[index][0], &reading, (1 + group->event_count) * sizeof(uint64_t)) < 0)
		return;

	const uint64_t *causes = reading.values + group->has_slots;
	totals->slots += group->has_slots ? reading.values[0] : 0;
	for (size_t i = 0; i < TRACE_TOPDOWN_CAUSES; i++) {
		totals->causes[i] += causes[i];
		totals->parts[i] += causes[TRACE_TOPDOWN_CAUSES + i];
	}
}

void topdown_tap_close(struct topdown_tap *tap)
{
	if (!tap)
		return;
	for (size_t i = 0; i < tap->topdown->plan.group_count; i++) {
		add_counts(tap, i, &tap->topdown->closed[i]);
		while (tap->fd_counts[i])
			close(tap->fds[i][--tap->fd_counts[i]]);
	}
	LIST_REMOVE(tap, link);
	free(tap);
}
DEFINE_CLEANUP(struct topdown_tap *, topdown_tap_close)

static int open_group(struct topdown_tap *tap, size_t index, const struct topdown_target *target,
		      struct ptbuf_error *error)
{
	const struct topdown_group *group = &tap->topdown->plan.groups[index];
	unsigned long flags = PERF_FLAG_FD_CLOEXEC | (target->scope == PTBUF_SCOPE_CGROUP ? PERF_FLAG_PID_CGROUP : 0);
	int *fds = tap->fds[index];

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
		tap->fd_counts[index]++;
	}
	if (!target->at_exec && ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0) < 0)
		return FAIL_ERRNO(error, "cannot start the top-down counters of %s", group->pmu);
	return 0;
}

int topdown_tap_open(struct topdown *topdown, const struct topdown_target *target, struct topdown_tap **ret,
		     struct ptbuf_error *error)
{
	AUTO(topdown_tap_closep) struct topdown_tap *tap = calloc(1, sizeof(*tap));
	if (!tap)
		return FAIL_NO_MEMORY(error);
	tap->topdown = topdown;
	LIST_INSERT_HEAD(&topdown->taps, tap, link);

	for (size_t i = 0; i < topdown->plan.group_count; i++) {
		bool is_there = target->cpu < 0 || CPU_ISSET(target->cpu, &topdown->plan.groups[i].cpus);
		int r = is_there ? open_group(tap, i, target, error) : 0;
		if (r < 0)
			return r;
	}
	*ret = TAKE(tap);
	return 0;
}

static struct trace_record_topdown read_totals(const struct topdown *topdown, size_t index)
{
	struct trace_record_topdown totals = topdown->closed[index];
	totals.level = topdown->plan.groups[index].level;
	for (const struct topdown_tap *tap = LIST_FIRST(&topdown->taps); tap; tap = LIST_NEXT(tap, link))
		add_counts(tap, index, &totals);
	return totals;
}

void topdown_add_records(const struct topdown *topdown, struct batch *batch)
{
	for (size_t i = 0; topdown && i < topdown->plan.group_count; i++) {
		const char *pmu = topdown->plan.groups[i].pmu;
		struct trace_record_topdown totals = read_totals(topdown, i);
		batch_add_private(batch, TRACE_RECORD_TOPDOWN, &totals, sizeof(totals), pmu, strlen(pmu) + 1);
	}
}

void topdown_put_shares(const struct topdown *topdown, struct json_object *object)
{
	if (!topdown || !put_member(object, "topdown", json_object_new_array()))
		return;
	for (size_t i = 0; i < topdown->plan.group_count; i++) {
		struct trace_record_topdown totals = read_totals(topdown, i);
		struct topdown_share shares[TOPDOWN_MAX_SHARES];
		size_t count = topdown_shares(&totals, shares);
		for (const struct topdown_share *share = shares; share < shares + count; share++) {
			struct json_object *item = json_object_new_object();
			put_text(item, "pmu", topdown->plan.groups[i].pmu);
			put_text(item, "name", share->name);
			put_number(item, "level", share->level);
			put_member(item, "percent", json_object_new_double(share->percent));
			put_item(object, "topdown", item);
		}
	}
}
