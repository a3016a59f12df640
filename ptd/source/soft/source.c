/* SPDX-License-Identifier: MIT */
#include "base/error.h"
#include "ptd/source/soft/soft.h"

static int soft_open(const struct sink *sink, sd_event *loop, const struct source_request *request, struct source **ret,
		     struct ptbuf_error *error)
{
	if (request->scope != SOURCE_SCOPE_PROCESSES || !request->launches)
		return FAIL(error, -ENODEV, SOFT_CANNOT_ATTACH);
	AUTO(freep) struct soft *soft = calloc(1, sizeof(*soft));
	if (!soft)
		return FAIL_NO_MEMORY(error);
	*soft = (struct soft){ .source.type = &soft_source, .sink = sink, .loop = loop, .request = request };
	int r = soft_plan_memory(soft, error);
	if (r >= 0)
		r = soft_configure(soft, error);
	if (r >= 0)
		r = soft_drain_prepare(soft, error);
	if (r < 0)
		return r;
	*ret = &TAKE(soft)->source;
	return 0;
}

static void soft_free(struct source *source)
{
	struct soft *soft = (struct soft *)source;
	soft_hang_up(soft);
	soft_connections_free(soft);
	soft_rings_free(soft);
	free(soft);
}

/* No sideband is ever waiting: a process does not go on until its message has been served. */
static void soft_drain(struct source *source, bool last)
{
	struct soft *soft = (struct soft *)source;
	if (last && !soft->stopped) {
		soft_hang_up(soft);
		if (!soft->has_recorded && (soft->request->only || soft->request->skip))
			sink_notice(soft->sink, "nothing was recorded: no program that ran passed --only and --skip");
	}
	if (!soft_rings_drain(soft))
		return;
	VEC_FOREACH(process, &soft->processes)
		if (TAKE_AND_SET((*process)->waits_for_room, false))
			soft_acknowledge(*process);
}

const struct source_type soft_source = {
	.name = "soft",
	.slows_target = true,
	.watches_processes = true,
	.check = soft_check,
	.open = soft_open,
	.free = soft_free,
	.attach = soft_attach,
	.set_filters = soft_set_filters,
	.set_probes = soft_set_probes,
	.set_paused = soft_set_paused,
	.request_psb = soft_request_psb,
	.drain = soft_drain,
	.snapshot = soft_rings_snapshot,
	.now = soft_now,
};
