/* SPDX-License-Identifier: MIT */
#include "ptd/session/check.h"

#include "base/error.h"
#include "base/units.h"
#include "libptbuf/filter.h"
#include "libptbuf/group.h"
#include "ptd/session/session.h"
#include "ptd/source/soft/soft.h"

struct check {
	const struct settings *settings;
	size_t range_count;
	const char *key; /* the one being looked at */
	struct ptbuf_error *error;
};

static bool has(struct check *check, const char *key)
{
	check->key = key;
	return json_object_object_get(check->settings->json, key);
}

/* -ENODEV, so that the next source is tried, when one of these settings is given. */
static int refuse_keys(struct check *check, const char *source, const char *const *keys)
{
	for (; *keys; keys++)
		if (has(check, *keys))
			return FAIL(check->error, -ENODEV, "the %s source cannot be used with '%s'", source, *keys);
	return 0;
}

static int check_size(struct check *check)
{
	const struct settings *settings = check->settings;
	if (has(check, "size") && settings->ring_bytes > SOURCE_MAX_RING_BYTES)
		return FAIL(check->error, -EINVAL, "a ring holds at most %s", format_size(SOURCE_MAX_RING_BYTES).text);
	if (settings->memory_bytes && settings->ring_bytes > settings->memory_bytes)
		return FAIL(check->error, -EINVAL, "a ring of %s does not fit in a memory of %s",
			    format_size(settings->ring_bytes).text, format_size(settings->memory_bytes).text);
	return 0;
}

static int check_soft(struct check *check)
{
	const struct settings *settings = check->settings;
	struct source_request request = { .ring_bytes = settings->ring_bytes,
					  .memory_bytes = settings->memory_bytes,
					  .event = settings->event };
	struct soft soft = { .request = &request };

	int r = refuse_keys(check, "soft", (const char *[]){ "unit", "cgroup", "cpu", "pid", "aux-sample", NULL });
	if (r == 0 && settings->topdown)
		r = refuse_keys(check, "soft", (const char *[]){ "topdown", NULL });
	if (r == 0 && (has(check, "size") || has(check, "memory")))
		r = soft_plan_memory(&soft, check->error);
	if (r == 0 && has(check, "event"))
		r = soft_configure(&soft, check->error);
	if (r == 0 && has(check, "filter") && check->range_count > SOFT_MAX_RANGES)
		return FAIL(check->error, -EINVAL, "the soft source has only %d address ranges", SOFT_MAX_RANGES);
	return r;
}

static int check_sample(struct check *check)
{
	const char *event = check->settings->event;
	struct counter counter;

	int r = refuse_keys(check, "sample", (const char *[]){ "filter", "only", "skip", "aux-sample", NULL });
	if (r < 0 || !has(check, "event") || strcasestr(event, "intel_pt"))
		return r;
	r = counter_parse(NULL, event, &counter, check->error);
	return r == -ENODEV ? 0 : r;
}

/* Without Intel PT here, the event is held against a CPU that can do everything. */
static int check_hw(struct check *check, bool is_last)
{
	static const struct pmu_value everything[] = {
		{ "psb_cyc", 1 },     { "cycle_thresholds", 0xffff }, { "psb_periods", 0xffff },
		{ "mtc", 1 },         { "mtc_periods", 0xffff },      { "power_event_trace", 1 },
		{ "event_trace", 1 }, { "tnt_disable", 1 },           { "ptwrite", 1 },
	};
	const struct settings *settings = check->settings;
	AUTO(ptbuf_pmu_closep) struct ptbuf_pmu *pmu = NULL;
	struct ptbuf_config config;
	struct group group;

	int r = ptbuf_pmu_open(NULL, &pmu, check->error);
	if (r < 0)
		r = is_last ? pmu_emulate(everything, ARRAY_LENGTH(everything), &pmu, check->error) : -ENODEV;
	if (r >= 0)
		r = refuse_keys(check, "hw", (const char *[]){ "only", "skip", NULL });
	if (r < 0 || !(has(check, "event") || has(check, "aux-sample")))
		return r;
	r = group_parse(NULL, settings->event, settings->aux_sample_bytes,
			settings->full_mode ? PTBUF_MODE_FULL : PTBUF_MODE_SNAPSHOT, &group, check->error);
	if (r < 0)
		return r == -EINVAL ? r : 0;
	return ptbuf_pmu_parse_event(pmu, group.leader, &config, check->error);
}

static int check_sources(struct check *check)
{
	const struct settings *settings = check->settings;
	size_t count = settings->source_count ?: 1;
	int r = -ENODEV;

	for (size_t i = 0; r == -ENODEV && i < count; i++) {
		enum source_kind kind = settings->source_count ? settings->sources[i] : SOURCE_HW;
		if (kind == SOURCE_HW)
			r = check_hw(check, i + 1 == count);
		else
			r = kind == SOURCE_SOFT ? check_soft(check) : check_sample(check);
	}
	return r;
}

int settings_check(const struct settings *settings, const char **ret_key, struct ptbuf_error *error)
{
	struct check check = { .settings = settings, .error = error };
	size_t functions = 0;
	for (size_t i = 0; i < settings->triggers.count; i++)
		functions += settings->triggers.items[i].symbol != NULL;

	int r = check_size(&check);
	if (r >= 0 && has(&check, "on") && functions > SESSION_MAX_PROBES)
		r = FAIL(error, -E2BIG, "a session can watch at most %d functions", SESSION_MAX_PROBES);
	if (r >= 0 && has(&check, "filter"))
		r = filter_check_text(settings->filter, &check.range_count, error);
	if (r >= 0)
		r = check_sources(&check);
	*ret_key = check.key;
	return r;
}
