/* SPDX-License-Identifier: MIT */
#include "ptd/source/check.h"
#include "base/error.h"
#include "ptd/source/soft/soft.h"

int soft_check(struct source_check *check, struct ptbuf_error *error)
{
	const struct settings *settings = check->settings;
	struct source_request request = { .ring_bytes = settings->ring_bytes,
					  .memory_bytes = settings->memory_bytes,
					  .event = settings->event };
	struct soft soft = { .request = &request };

	int r = source_check_refuse(check, "soft",
				    (const char *[]){ "unit", "cgroup", "cpu", "pid", "aux-sample", NULL }, error);
	if (r == 0 && settings->topdown)
		r = source_check_refuse(check, "soft", (const char *[]){ "topdown", NULL }, error);
	if (r == 0 && (source_check_has(check, "size") || source_check_has(check, "memory")))
		r = soft_plan_memory(&soft, error);
	if (r == 0 && source_check_has(check, "event"))
		r = soft_configure(&soft, error);
	if (r == 0 && source_check_has(check, "filter") && check->range_count > SOFT_MAX_RANGES)
		return FAIL(error, -EINVAL, "the soft source has only %d address ranges", SOFT_MAX_RANGES);
	return r;
}
