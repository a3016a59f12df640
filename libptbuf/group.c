/* SPDX-License-Identifier: MIT */
#include "libptbuf/group.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/event_state.h"
#include "libptbuf/terms.h"
#include "tracefile/format.h"

#define EXAMPLE_SAMPLER "{intel_pt//u,branch-misses:u}"

enum {
	DEFAULT_PEBS_PERIOD = 100003, /* a prime, so that it does not keep step with a loop */
	DEFAULT_SAMPLES_PER_SECOND = 1000,
};

static uint64_t max_precision(const char *root, const struct counter *counter)
{
	char text[32];
	return counter_read_pmu_file(root, counter->pmu, "caps/max_precise", text, sizeof(text)) < 0
		       ? 0
		       : strtoull(text, NULL, 10);
}

static int check_precision(const char *root, const struct counter *counter, struct ptbuf_error *error)
{
	uint64_t most = max_precision(root, counter);
	if (counter->attr.precise_ip <= most)
		return 0;
	return FAIL(error, -EINVAL, "the PMU %s takes the modifier p at most %" PRIu64 " times", counter->pmu, most);
}

static int complete_pebs(const char *root, struct counter *counter, struct ptbuf_error *error)
{
	struct perf_event_attr *attr = &counter->attr;
	if (strcmp(counter->pmu, "cpu_core") == 0 || strcmp(counter->pmu, "cpu_atom") == 0)
		return FAIL(error, -EOPNOTSUPP, "this CPU is a hybrid one, and aux-output needs " GROUP_PEBS_NEEDS);
	if (strcmp(counter->pmu, "cpu") != 0)
		return FAIL(error, -EINVAL,
			    "aux-output needs an event of the CPU's own counters, as in " GROUP_PEBS_EXAMPLE);
	if (!max_precision(root, counter))
		return FAIL(error, -EOPNOTSUPP, "there is no PEBS here, and aux-output needs " GROUP_PEBS_NEEDS);
	if (!attr->precise_ip)
		return FAIL(error, -EINVAL,
			    "aux-output needs a precise event: add the modifier p, as in " GROUP_PEBS_EXAMPLE);
	if (attr->aux_sample_size)
		return FAIL(error, -EINVAL, "one event cannot have both aux-output and aux-sample-size");
	if (attr->freq)
		return FAIL(error, -EINVAL,
			    "aux-output causes no interrupts, so the kernel cannot keep to freq=: give period=N");
	attr->sample_period = attr->sample_period ?: DEFAULT_PEBS_PERIOD;
	return 0;
}

static int complete_sampler(const char *root, struct counter *counter, const char *text, uint64_t sample_bytes,
			    struct ptbuf_error *error)
{
	struct perf_event_attr *attr = &counter->attr;
	sample_bytes = attr->aux_sample_size ?: sample_bytes;
	if (!sample_bytes)
		return FAIL(error, -EINVAL,
			    "%s would add nothing to the trace: give it aux-output, or use --aux-sample", text);
	if (sample_bytes > GROUP_MAX_SAMPLE_BYTES)
		return FAIL(error, -EINVAL, "an AUX sample holds at most %s", format_size(GROUP_MAX_SAMPLE_BYTES).text);
	if (attr->sample_type)
		return FAIL(error, -EINVAL, "the term pebs needs aux-output as well");

	char line[32];
	uint64_t max_rate = host_read_line(root, "proc/sys/kernel/perf_event_max_sample_rate", line, sizeof(line)) < 0
				    ? UINT64_MAX
				    : strtoull(line, NULL, 10);
	if (!attr->sample_period) {
		attr->freq = 1;
		attr->sample_freq = MIN(DEFAULT_SAMPLES_PER_SECOND, max_rate);
	}
	if (attr->freq && attr->sample_freq > max_rate)
		return FAIL(error, -EINVAL, "freq= may be at most kernel.perf_event_max_sample_rate, which is %" PRIu64,
			    max_rate);
	attr->aux_sample_size = ALIGN_UP(sample_bytes, 8);
	attr->sample_type = PERF_SAMPLE_AUX | PERF_SAMPLE_PERIOD;
	return 0;
}

static int add_member(const char *root, const char *text, uint64_t sample_bytes, struct event_group *group,
		      struct ptbuf_error *error)
{
	struct counter counter;
	if (strncmp(text, "intel_pt", strlen("intel_pt")) == 0)
		return FAIL(error, -EINVAL, "intel_pt must come first in its group, and only once");
	int r = counter_parse(root, text, &counter, error);
	if (r == -ENODEV && strstr(text, "aux-output"))
		return FAIL(error, -EOPNOTSUPP, "%s has no counter here, and aux-output needs " GROUP_PEBS_NEEDS, text);
	if (r < 0)
		return r;

	bool is_pebs = counter.attr.aux_output;
	r = is_pebs ? complete_pebs(root, &counter, error)
		    : complete_sampler(root, &counter, text, sample_bytes, error);
	if (r >= 0)
		r = check_precision(root, &counter, error);
	if (r < 0)
		return r;
	struct group_member *member = &group->members[is_pebs ? MEMBER_PEBS : MEMBER_SAMPLER];
	if (member->is_present)
		return FAIL(error, -EINVAL, "a group may have only one event %s",
			    is_pebs ? "with aux-output" : "that takes AUX samples");

	*member = (struct group_member){ .is_present = true, .attr = counter.attr };
	member->attr.sample_type |= TRACE_SAMPLE_TYPE;
	member->attr.sample_id_all = 1;
	snprintf(member->text, sizeof(member->text), "%s", text);
	counter_pmu_cpus(root, counter.pmu, &member->cpus);
	return 0;
}

/* Cuts off the next event, with the group's modifiers added. Commas between its two slashes are its own. */
static int next_event(const char **rest, const char *modifiers, char event[static GROUP_TEXT_MAX],
		      struct ptbuf_error *error)
{
	const char *start = *rest, *end = start;
	for (bool in_terms = false; *end && (in_terms || *end != ','); end++)
		in_terms ^= *end == '/';
	*rest = *end ? end + 1 : end;

	int length = end - start;
	const char *separator = "";
	if (*modifiers && strcspn(start, "/:") >= (size_t)length)
		separator = strncmp(start, "intel_pt", length) == 0 ? "//" : ":";
	if (snprintf(event, GROUP_TEXT_MAX, "%.*s%s%s", length, start, separator, modifiers) >= GROUP_TEXT_MAX)
		return FAIL(error, -EINVAL, "an event may be at most %d characters long", GROUP_TEXT_MAX - 1);
	return 0;
}

static int check_samples(const struct event_group *group, uint64_t sample_bytes, enum ptbuf_mode mode,
			 struct ptbuf_error *error)
{
	bool samples = group->members[MEMBER_SAMPLER].is_present;
	/* The kernel accepts the pairing, and then warns and gives samples of zeroes. */
	if ((samples || sample_bytes) && mode == PTBUF_MODE_FULL)
		return FAIL(error, -EINVAL,
			    "AUX samples need --mode snapshot: the kernel cannot sample a full-mode ring");
	if (sample_bytes && !samples)
		return FAIL(error, -EINVAL, "--aux-sample needs an event to sample at, as in -e '" EXAMPLE_SAMPLER "'");
	return 0;
}

int group_parse(const char *root, const char *text, uint64_t sample_bytes, enum ptbuf_mode mode,
		struct event_group *ret, struct ptbuf_error *error)
{
	AUTO(freep) char *copy = terms_normalize(text ?: "");
	if (!copy)
		return FAIL_NO_MEMORY(error);
	bool has_braces = copy[0] == '{';
	char *after = copy + has_braces;
	const char *rest = strsep(&after, "}");
	if (has_braces != !!after || strchr(rest, '{') || (after && *after && *after != ':'))
		return FAIL(error, -EINVAL, "'%s' is not one group: write it as in " GROUP_PEBS_EXAMPLE, text);
	const char *modifiers = after && *after ? after + 1 : "";

	struct event_group group = { 0 };
	int r = next_event(&rest, modifiers, group.leader, error);
	if (r >= 0 && *rest && strncmp(group.leader, "intel_pt", strlen("intel_pt")) != 0)
		return FAIL(error, -EINVAL, "intel_pt must come first in its group, as in " GROUP_PEBS_EXAMPLE);
	while (r >= 0 && *rest) {
		char member[GROUP_TEXT_MAX];
		r = next_event(&rest, modifiers, member, error);
		if (r >= 0)
			r = add_member(root, member, sample_bytes, &group, error);
	}
	if (r >= 0)
		r = check_samples(&group, sample_bytes, mode, error);
	if (r >= 0)
		*ret = group;
	return r;
}

bool group_counts_kernel(const struct event_group *group)
{
	for (int role = 0; role < MEMBER_ROLES; role++)
		if (group->members[role].is_present && !group->members[role].attr.exclude_kernel)
			return true;
	return false;
}

bool group_misses_cpus(const struct event_group *group, const cpu_set_t *traced, char *buffer, size_t size)
{
	for (const struct group_member *member = group->members; member < group->members + MEMBER_ROLES; member++) {
		cpu_set_t counted;
		CPU_AND(&counted, &member->cpus, traced);
		if (!member->is_present || CPU_EQUAL(&counted, traced))
			continue;
		snprintf(buffer, size,
			 "%s counts on one kind of core, so %d of the %d CPUs give no samples: keep the program off "
			 "them, "
			 "or sample cpu-clock",
			 member->text, CPU_COUNT(traced) - CPU_COUNT(&counted), CPU_COUNT(traced));
		return true;
	}
	return false;
}

void group_describe(const struct event_group *group, const char *leader, char *buffer, size_t size)
{
	const struct group_member *pebs = &group->members[MEMBER_PEBS], *sampler = &group->members[MEMBER_SAMPLER];
	if (!pebs->is_present && !sampler->is_present)
		snprintf(buffer, size, "%s", leader);
	else
		snprintf(buffer, size, "{%s%s%s%s%s}", leader, pebs->is_present ? "," : "", pebs->text,
			 sampler->is_present ? "," : "", sampler->text);
}

/* A member stays enabled, and so runs exactly when its leader does. */
struct perf_event_attr group_member_attr(const struct group_member *member, const struct perf_event_attr *leader)
{
	struct perf_event_attr attr = member->attr;
	attr.inherit = leader->inherit;
	attr.write_backward = attr.aux_sample_size > 0;
	return attr;
}

int group_open_member(const struct group_member *member, const struct ptbuf_event *event, int leader_fd, int target,
		      struct ptbuf_error *error)
{
	struct perf_event_attr attr = group_member_attr(member, &event->attr);
	int fd = event_syscall_in_group(&attr, event->scope, target, event->cpu, leader_fd);
	if (fd >= 0)
		return fd;
	if (fd == -EBUSY && attr.branch_sample_type)
		return FAIL(error, fd, "pebs=lbr needs a CPU whose LBRs work beside PT, as an Atom's do");
	if (fd != -EINVAL && fd != -EOPNOTSUPP && fd != -E2BIG && fd != -ENOENT)
		return event_explain(pmu_host(event->pmu), &attr, event->scope, fd, error);
	return FAIL(error, fd, "the kernel refuses %s (%s): %s", member->text, strerror(-fd),
		    attr.aux_output ? "aux-output needs an event that has PEBS, " GROUP_PEBS_NEEDS
				    : "AUX samples need an event that can sample, " GROUP_SAMPLES_NEED);
}
