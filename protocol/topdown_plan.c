/* SPDX-License-Identifier: MIT */
#include "protocol/topdown_plan.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "libptbuf/host.h"

#define NEEDED_CPU "an Intel CPU from Ice Lake or Tremont on"

static const char *const core_pmus[] = { "cpu", "cpu_core", "cpu_atom", "cpu_lowpower" };

/* In the order of trace_record_topdown. */
static const char *const causes[TRACE_TOPDOWN_CAUSES] = { "topdown-retiring", "topdown-bad-spec", "topdown-fe-bound",
							  "topdown-be-bound" };
static const char *const parts[TRACE_TOPDOWN_CAUSES] = { "topdown-heavy-ops", "topdown-br-mispredict",
							 "topdown-fetch-lat", "topdown-mem-bound" };

/* Adds all of the events, or none. They only count: the kernel refuses a top-down group that samples. */
static bool add_events(const char *root, struct topdown_group *group, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char text[64];
		struct counter counter;
		snprintf(text, sizeof(text), "%s/%s/u", group->pmu, names[i]);
		if (counter_parse(root, text, &counter, NULL) < 0)
			return false;
		counter.attr.read_format = PERF_FORMAT_GROUP;
		group->events[group->event_count + i] = counter.attr;
	}
	group->event_count += count;
	return true;
}

static int explain_absence(const char *root, struct ptbuf_error *error)
{
	struct host host;
	host_read(root, &host);
	if (host.vendor[0] && strcmp(host.vendor, "GenuineIntel") != 0)
		return FAIL(error, -ENODEV, "--topdown needs " NEEDED_CPU ", and this one is not Intel's (%s)",
			    host.vendor);
	if (host.is_guest)
		return FAIL(error, -ENODEV,
			    "--topdown needs " NEEDED_CPU ", and this virtual machine is not given those counters");
	return FAIL(error, -ENODEV,
		    "--topdown needs " NEEDED_CPU " and Linux 5.10, or 5.13 for a hybrid CPU: the kernel lists no "
		    "topdown-retiring event here");
}

int topdown_plan_make(const char *root, struct topdown_plan *ret, struct ptbuf_error *error)
{
	struct topdown_plan plan = { 0 };
	for (size_t i = 0; i < ARRAY_LENGTH(core_pmus) && plan.group_count < TOPDOWN_MAX_PMUS; i++) {
		struct topdown_group group = { .pmu = core_pmus[i] };
		group.has_slots = add_events(root, &group, (const char *const[]){ "slots" }, 1);
		if (!add_events(root, &group, causes, TRACE_TOPDOWN_CAUSES))
			continue;
		group.level = add_events(root, &group, parts, TRACE_TOPDOWN_CAUSES) ? 2 : 1;
		counter_pmu_cpus(root, group.pmu, &group.cpus);
		plan.groups[plan.group_count++] = group;
	}
	if (!plan.group_count)
		return explain_absence(root, error);
	*ret = plan;
	return 0;
}

int topdown_deepest_level(const char *root, struct ptbuf_error *error)
{
	struct topdown_plan plan;
	int r = topdown_plan_make(root, &plan, error);
	return r < 0 ? r : (int)plan.groups[0].level; /* the big cores come first */
}
