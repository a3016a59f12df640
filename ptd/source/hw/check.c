/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/check.h"

#include "base/error.h"
#include "libptbuf/group.h"
#include "libptbuf/pmu.h"
#include "ptd/source/check.h"

static int parse_event(const struct ptbuf_pmu *pmu, const char *text, uint64_t sample_bytes, enum ptbuf_mode mode,
		       struct event_group *ret_group, struct ptbuf_config *ret_config, struct ptbuf_error *error)
{
	int r = group_parse(NULL, text, sample_bytes, mode, ret_group, error);
	return r < 0 ? r : ptbuf_pmu_parse_event(pmu, ret_group->leader, ret_config, error);
}

/* Without Intel PT here, the event is checked against a CPU that can do everything. */
int hw_check(struct source_check *check, struct ptbuf_error *error)
{
	static const struct pmu_value everything[] = {
		{ "psb_cyc", 1 },     { "cycle_thresholds", 0xffff }, { "psb_periods", 0xffff },
		{ "mtc", 1 },         { "mtc_periods", 0xffff },      { "power_event_trace", 1 },
		{ "event_trace", 1 }, { "tnt_disable", 1 },           { "ptwrite", 1 },
	};
	const struct settings *settings = check->settings;
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = NULL;
	struct ptbuf_config config;
	struct event_group group;

	int r = ptbuf_pmu_open(NULL, &pmu, error);
	if (r < 0)
		r = check->is_last ? pmu_emulate(everything, ARRAY_LENGTH(everything), &pmu, error) : -ENODEV;
	if (r >= 0)
		r = source_check_refuse(check, "hw", (const char *[]){ "only", "skip", NULL }, error);
	if (r < 0 || !(source_check_has(check, "event") || source_check_has(check, "aux-sample")))
		return r;
	r = parse_event(pmu, settings->event, settings->aux_sample_bytes,
			settings->full_mode ? PTBUF_MODE_FULL : PTBUF_MODE_SNAPSHOT, &group, &config, error);
	/* A counter that this machine lacks is no mistake in the config. */
	return r == -EINVAL || r == -ENOMEM ? r : 0;
}

int hw_check_request(struct hw *hw, struct ptbuf_error *error)
{
	const struct source_request *request = hw->percpu.request;
	if ((request->only && *request->only) || (request->skip && *request->skip))
		return FAIL(
			error, -ENODEV,
			"Intel PT follows every child, so it cannot honour --only or --skip: use --filter 'filter * @ "
			"PROGRAM' or the soft source");
	int r = parse_event(hw->pmu, request->event, request->aux_sample_bytes, hw->percpu.mode, &hw->group,
			    &hw->config, error);
	if (r < 0)
		return r;
	bool kernel = hw->config.kernel || group_counts_kernel(&hw->group);
	if (kernel && request->user_only)
		return FAIL(error, -EPERM, "only root may trace the kernel: end the event in /u");
	if (host_check_permission(&hw->percpu.host, hw->percpu.scope != PTBUF_SCOPE_FAMILY, kernel, error) < 0)
		return -ENODEV;
	return 0;
}
