/* SPDX-License-Identifier: MIT */
/* Each feature is tested with the code that `ptctl record` would run, so that the two never disagree. */
#include "ptctl/doctor/features.h"

#include "base/error.h"
#include "libptbuf/event.h"
#include "libptbuf/group.h"
#include "libptbuf/self_test.h"
#include "protocol/topdown_plan.h"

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

static enum availability test_filters(const struct examination *machine, UNUSED const char *argument,
				      struct ptbuf_error *error)
{
	struct ptbuf_range range = { .action = PTBUF_RANGE_FILTER, .fd = -1, .size = 1 };
	if (!machine->pmu)
		return lacking_pt_on(PMU_SINCE_SKYLAKE, error);
	return from_result(pmu_check_ranges(machine->pmu, &range, 1, true, error));
}

static enum availability test_term(const struct examination *machine, const char *term, struct ptbuf_error *error)
{
	struct ptbuf_config config;
	char event[64];
	if (!machine->pmu)
		return lacking_pt_on(pmu_term_needs(term), error);
	snprintf(event, sizeof(event), "intel_pt/%s/u", term);
	return from_result(ptbuf_pmu_parse_event(machine->pmu, event, &config, error));
}

static enum availability test_kernel(const struct examination *machine, UNUSED const char *argument,
				     struct ptbuf_error *error)
{
	if (!machine->pmu)
		return lacking_pt_on("Broadwell or later, and root", error);
	return from_result(host_check_permission(&machine->host, false, true, error));
}

static enum availability test_group(const struct examination *machine, const char *text, uint64_t sample_bytes,
				    const char *needs, struct ptbuf_error *error)
{
	struct event_group group;
	if (!machine->pmu)
		return lacking(needs, MISSING, error);
	if (group_parse(machine->root, text, sample_bytes, PTBUF_MODE_SNAPSHOT, &group, error) < 0)
		return MISSING;
	if (machine->root || !machine->hw_works)
		return lacking(needs, UNKNOWN, error);
	return from_result(self_test_group(machine->pmu, &group, error));
}

static enum availability test_pebs(const struct examination *machine, const char *text, struct ptbuf_error *error)
{
	return test_group(machine, text, 0, GROUP_PEBS_NEEDS, error);
}

static enum availability test_aux_samples(const struct examination *machine, const char *text,
					  struct ptbuf_error *error)
{
	return test_group(machine, text, GROUP_DEFAULT_SAMPLE_BYTES, GROUP_SAMPLES_NEED, error);
}

static enum availability test_topdown(const struct examination *machine, UNUSED const char *argument,
				      struct ptbuf_error *error)
{
	return from_result(topdown_deepest_level(machine->root, error));
}

static const struct feature_test {
	const char *name;
	enum availability (*run)(const struct examination *machine, const char *argument, struct ptbuf_error *error);
	const char *argument, *usage;
} tests[FEATURE_COUNT] = {
	{ "filters", test_filters, NULL, "--filter 'filter main @ ./app'" },
	{ "cycles", test_term, "cyc", "-e intel_pt/cyc/u" },
	{ "ptwrite", test_term, "ptw", "-e intel_pt/ptw/u" },
	{ "power_events", test_term, "pwr_evt", "-e intel_pt/pwr_evt/u" },
	{ "event_trace", test_term, "event", "-e intel_pt/event/u" },
	{ "kernel", test_kernel, NULL, "-e intel_pt//uk" },
	{ "pebs", test_pebs, GROUP_PEBS_EXAMPLE, "-e '" GROUP_PEBS_EXAMPLE "'" },
	{ "aux_sample", test_aux_samples, "{intel_pt//u,cpu-clock:u}",
	  "--mode snapshot --aux-sample -e '{intel_pt//u,cpu-clock:u}'" },
	{ "topdown", test_topdown, NULL, "--topdown" },
};

void features_examine(const struct examination *examination, struct feature ret[static FEATURE_COUNT])
{
	for (size_t i = 0; i < FEATURE_COUNT; i++) {
		ret[i].name = tests[i].name;
		ret[i].availability = tests[i].run(examination, tests[i].argument, &ret[i].remark);
		if (ret[i].availability == AVAILABLE)
			error_describe(&ret[i].remark, 0, "%s", tests[i].usage);
	}
}
