/* SPDX-License-Identifier: MIT */
/* Each feature is put to the code that `ptctl record` would reach, so that the two never disagree. */
#include "ptctl/doctor/features.h"

#include "base/error.h"
#include "libptbuf/event.h"
#include "libptbuf/group.h"
#include "ptd/topdown/plan.h"

static enum availability from_result(int result)
{
	return result < 0 ? MISSING : AVAILABLE;
}

static enum availability lacking(const char *needs, enum availability availability, struct ptbuf_error *error)
{
	error_describe(error, 0, "it needs %s", needs);
	return availability;
}

static enum availability lacking_pt_on(const char *cpu, struct ptbuf_error *error)
{
	error_describe(error, 0, "it needs Intel PT on %s", cpu);
	return MISSING;
}

static enum availability probe_filters(const struct examination *machine, UNUSED const char *argument,
				       struct ptbuf_error *error)
{
	struct ptbuf_range range = { .action = PTBUF_RANGE_FILTER, .fd = -1, .size = 1 };
	if (!machine->pmu)
		return lacking_pt_on(PMU_SINCE_SKYLAKE, error);
	return from_result(pmu_check_ranges(machine->pmu, &range, 1, true, error));
}

static enum availability probe_term(const struct examination *machine, const char *term, struct ptbuf_error *error)
{
	struct ptbuf_config config;
	char event[64];
	if (!machine->pmu)
		return lacking_pt_on(pmu_term_needs(term), error);
	snprintf(event, sizeof(event), "intel_pt/%s/u", term);
	return from_result(ptbuf_pmu_parse_event(machine->pmu, event, &config, error));
}

static enum availability probe_kernel(const struct examination *machine, UNUSED const char *argument,
				      struct ptbuf_error *error)
{
	if (!machine->pmu)
		return lacking_pt_on("Broadwell or later, and root", error);
	return from_result(host_check_permission(&machine->host, false, true, error));
}

static enum availability probe_group(const struct examination *machine, const char *text, uint64_t sample_bytes,
				     const char *needs, struct ptbuf_error *error)
{
	struct group group;
	if (!machine->pmu)
		return lacking(needs, MISSING, error);
	if (group_parse(machine->root, text, sample_bytes, PTBUF_MODE_SNAPSHOT, &group, error) < 0)
		return MISSING;
	if (machine->root || !machine->hw_works)
		return lacking(needs, UNKNOWN, error);
	return from_result(group_run_trial(machine->pmu, &group, error));
}

static enum availability probe_pebs(const struct examination *machine, const char *text, struct ptbuf_error *error)
{
	return probe_group(machine, text, 0, GROUP_PEBS_NEEDS, error);
}

static enum availability probe_aux_samples(const struct examination *machine, const char *text,
					   struct ptbuf_error *error)
{
	return probe_group(machine, text, GROUP_DEFAULT_SAMPLE_BYTES, GROUP_SAMPLES_NEED, error);
}

static enum availability probe_topdown(const struct examination *machine, UNUSED const char *argument,
				       struct ptbuf_error *error)
{
	return from_result(topdown_probe(machine->root, error));
}

static const struct probe {
	const char *name;
	enum availability (*run)(const struct examination *machine, const char *argument, struct ptbuf_error *error);
	const char *argument, *usage;
} probes[FEATURE_COUNT] = {
	{ "filters", probe_filters, NULL, "--filter 'filter main @ ./app'" },
	{ "cycles", probe_term, "cyc", "-e intel_pt/cyc/u" },
	{ "ptwrite", probe_term, "ptw", "-e intel_pt/ptw/u" },
	{ "power_events", probe_term, "pwr_evt", "-e intel_pt/pwr_evt/u" },
	{ "event_trace", probe_term, "event", "-e intel_pt/event/u" },
	{ "kernel", probe_kernel, NULL, "-e intel_pt//uk" },
	{ "pebs", probe_pebs, GROUP_PEBS_EXAMPLE, "-e '" GROUP_PEBS_EXAMPLE "'" },
	{ "aux_sample", probe_aux_samples, "{intel_pt//u,cpu-clock:u}",
	  "--mode snapshot --aux-sample -e '{intel_pt//u,cpu-clock:u}'" },
	{ "topdown", probe_topdown, NULL, "--topdown" },
};

void features_examine(const struct examination *examination, struct feature ret[static FEATURE_COUNT])
{
	for (size_t i = 0; i < FEATURE_COUNT; i++) {
		ret[i].name = probes[i].name;
		ret[i].availability = probes[i].run(examination, probes[i].argument, &ret[i].remark);
		if (ret[i].availability == AVAILABLE)
			error_describe(&ret[i].remark, 0, "%s", probes[i].usage);
	}
}
