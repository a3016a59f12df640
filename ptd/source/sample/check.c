/* SPDX-License-Identifier: MIT */
#include "ptd/source/check.h"
#include "base/error.h"
#include "libptbuf/counter.h"
#include "ptd/source/sample/event.h"
#include "ptd/source/sample/sample.h"

int sample_check(struct source_check *check, struct ptbuf_error *error)
{
	const char *event = check->settings->event;
	struct counter counter;

	int r = source_check_refuse(check, "sample", (const char *[]){ "filter", "only", "skip", "aux-sample", NULL },
				    error);
	if (r < 0 || !source_check_has(check, "event") || sample_event_is_pt(event))
		return r;
	r = counter_parse(NULL, event, &counter, error);
	return r == -ENODEV ? 0 : r;
}
