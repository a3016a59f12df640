/* SPDX-License-Identifier: MIT */
#include "ptd/source/sample/event.h"

#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "libptbuf/terms.h"

static uint64_t read_limit(const char *root, const char *name, uint64_t fallback)
{
	char path[64], text[32];
	snprintf(path, sizeof(path), "proc/sys/kernel/%s", name);
	return host_read_line(root, path, text, sizeof(text)) < 0 ? fallback : strtoull(text, NULL, 10);
}

static int complete_attr(const char *root, struct perf_event_attr *attr, struct ptbuf_error *error)
{
	if (attr->aux_output || attr->aux_sample_size || attr->sample_type)
		return FAIL(error, -EINVAL, "the terms aux-output, aux-sample-size and pebs are for the hw source");

	uint64_t max_hz = read_limit(root, "perf_event_max_sample_rate", UINT64_MAX);
	if (!attr->sample_period) {
		attr->freq = 1;
		attr->sample_freq = MIN(SAMPLE_DEFAULT_HZ, max_hz);
	}
	if (attr->freq && attr->sample_freq > max_hz)
		return FAIL(error, -EINVAL,
			    "freq=%llu is over kernel.perf_event_max_sample_rate, which is %" PRIu64 ": ask for less",
			    attr->sample_freq, max_hz);

	uint64_t max_stack = read_limit(root, "perf_event_max_stack", PERF_MAX_STACK_DEPTH);
	attr->sample_max_stack = MIN(max_stack, PERF_MAX_STACK_DEPTH);
	attr->sample_type = SAMPLE_TYPE;
	attr->exclude_callchain_kernel = attr->exclude_kernel; /* newer kernels otherwise demand privilege */
	attr->sample_id_all = 1;
	attr->disabled = 1;
	return 0;
}

bool sample_event_for_cpu(const char *root, const struct sample_event *event, int cpu, struct perf_event_attr *ret)
{
	static const char *const small_cores[] = { "cpu_atom", "cpu_lowpower" };
	cpu_set_t cpus;
	*ret = event->counter.attr;
	counter_pmu_cpus(root, event->counter.pmu, &cpus);
	if (CPU_ISSET(cpu, &cpus))
		return true;

	/* A generic event means the same on each kind of core; its upper half names the PMU. */
	for (size_t i = 0; ret->type == PERF_TYPE_HARDWARE && i < ARRAY_LENGTH(small_cores); i++) {
		char type[32];
		counter_pmu_cpus(root, small_cores[i], &cpus);
		if (counter_read_pmu_file(root, small_cores[i], "type", type, sizeof(type)) < 0 ||
		    !CPU_ISSET(cpu, &cpus))
			continue;
		ret->config = (ret->config & PERF_HW_EVENT_MASK) | strtoull(type, NULL, 10) << PERF_PMU_TYPE_SHIFT;
		return true;
	}
	return false;
}

static int try_event(const struct sample_options *options, const struct counter *counter)
{
	cpu_set_t cpus;
	int cpu = 0;
	counter_pmu_cpus(options->root, counter->pmu, &cpus);
	while (cpu < CPU_SETSIZE - 1 && !CPU_ISSET(cpu, &cpus))
		cpu++;
	return options->try_open(&counter->attr, options->cpu_wide, cpu);
}

/* AMD's IBS cannot tell user from kernel mode, and refuses an event that asks it to. */
static bool works_in_all_modes(const struct sample_options *options, struct counter *counter)
{
	struct counter unfiltered = *counter;
	unfiltered.attr.exclude_kernel = unfiltered.attr.exclude_hv = 0;
	if (counter->names_modes || options->user_only || try_event(options, &unfiltered) < 0)
		return false;
	*counter = unfiltered;
	return true;
}

static int explain_refusal(const struct counter *counter, const char *text, int code, struct ptbuf_error *error)
{
	if (code == -EACCES || code == -EPERM)
		return FAIL(error, -ENODEV,
			    "perf_event_open is blocked here, as by a container's seccomp filter or a security module");
	if (code != -EINVAL && code != -EOPNOTSUPP && code != -ENOENT && code != -ENODEV)
		return FAIL(error, code, "cannot open the event %s: %s", text, strerror(-code));
	if (strncmp(counter->pmu, "ibs_", strlen("ibs_")) == 0)
		return FAIL(error, -ENODEV,
			    "the kernel refuses %s: IBS samples the kernel too, so it needs root and no u or k, and "
			    "Linux 6.2 to follow a process",
			    text);
	if (counter->attr.precise_ip)
		return FAIL(error, -ENODEV,
			    "the kernel refuses %s: p needs a CPU with PEBS or IBS, so try fewer of them", text);
	return FAIL(
		error, -ENODEV,
		"the kernel cannot sample %s: it needs a CPU that has that event and can interrupt on it; cpu-clock "
		"works anywhere",
		text);
}

static int describe(struct sample_event *event, const char *text, bool names_rate, struct ptbuf_error *error)
{
	const struct perf_event_attr *attr = &event->counter.attr;
	AUTO(freep) char *copy = terms_normalize(text);
	if (!copy)
		return FAIL_NO_MEMORY(error);
	struct event_parts parts;
	terms_split(copy, &parts);
	const char *terms = parts.terms ?: "";
	char rate[32] = "";
	if (!names_rate)
		snprintf(rate, sizeof(rate), "%sfreq=%llu", *terms ? "," : "", attr->sample_freq);

	bool is_filtered = attr->exclude_hv;
	snprintf(event->text, sizeof(event->text), "%s/%s%s/%s%s%.*s", parts.name, terms, rate,
		 is_filtered && !attr->exclude_user ? "u" : "", is_filtered && !attr->exclude_kernel ? "k" : "",
		 (int)attr->precise_ip, "ppp");
	return 0;
}

static int choose_named(const struct sample_options *options, const char *text, struct sample_event *ret,
			struct ptbuf_error *error)
{
	struct sample_event event;
	struct perf_event_attr *attr = &event.counter.attr;
	int r = counter_parse(options->root, text, &event.counter, error);
	if (r < 0)
		return r == -ENOENT ? -EINVAL : r;
	bool names_rate = attr->sample_period;
	r = complete_attr(options->root, attr, error);
	if (r < 0)
		return r;
	if (!attr->exclude_kernel && options->user_only)
		return FAIL(error, -EPERM, "only root may sample the kernel: take the k out of the event");
	if (host_check_permission(options->host, options->cpu_wide, !attr->exclude_kernel, error) < 0)
		return -ENODEV;

	r = try_event(options, &event.counter);
	if (r < 0 && !works_in_all_modes(options, &event.counter))
		return explain_refusal(&event.counter, text, r, error);
	r = describe(&event, text, names_rate, error);
	if (r >= 0)
		*ret = event;
	return r;
}

bool sample_event_is_pt(const char *text)
{
	return text && strcasestr(text, "intel_pt");
}

int sample_event_choose(const struct sample_options *options, struct sample_event *ret, struct ptbuf_error *error)
{
	if (options->text)
		return choose_named(options, options->text, ret, error);
	/* A hypervisor may offer counters that count but cannot interrupt. */
	return choose_named(options, "cycles:u", ret, NULL) >= 0 ? 0 : choose_named(options, "cpu-clock:u", ret, error);
}
