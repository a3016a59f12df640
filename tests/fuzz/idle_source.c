/* SPDX-License-Identifier: MIT */
/* Linked in place of every source, so that a made-up request starts a real session, which traces nothing. */
#include "ptd/source/source.h"
#include "tests/fuzz/fuzz.h"

extern const struct source_type idle_source;

static int idle_check(UNUSED struct source_check *check, UNUSED struct ptbuf_error *error)
{
	return 0;
}

static int idle_open(UNUSED const struct sink *sink, UNUSED sd_event *loop, UNUSED const struct source_request *request,
		     struct source **ret, UNUSED struct ptbuf_error *error)
{
	*ret = malloc(sizeof(**ret));
	REQUIRE(*ret);
	**ret = (struct source){ .type = &idle_source, .setup.event_count = 1 };
	return 0;
}

static void idle_free(struct source *source)
{
	free(source);
}

static int idle_attach(UNUSED struct source *source, UNUSED const struct source_target *target,
		       UNUSED struct ptbuf_error *error)
{
	return 0;
}

static int idle_set_filters(UNUSED struct source *source, const struct source_filter *filters, size_t count,
			    UNUSED struct ptbuf_error *error)
{
	for (size_t i = 0; i < count; i++)
		REQUIRE(filters[i].start + filters[i].size > filters[i].start);
	return 0;
}

static int idle_set_probes(UNUSED struct source *source, UNUSED const struct source_probe *probes, UNUSED size_t count,
			   UNUSED struct ptbuf_error *error)
{
	return 0;
}

static int idle_set_paused(UNUSED struct source *source, UNUSED bool paused, UNUSED struct ptbuf_error *error)
{
	return 0;
}

static void idle_drain(UNUSED struct source *source, UNUSED bool last)
{
}

static int idle_snapshot(UNUSED struct source *source, UNUSED const struct source_snapshot *which,
			 UNUSED struct ptbuf_error *error)
{
	return 0;
}

static uint64_t idle_now(UNUSED struct source *source)
{
	return 1;
}

const struct source_type idle_source = {
	.name = "idle",
	.watches_processes = true,
	.check = idle_check,
	.open = idle_open,
	.free = idle_free,
	.attach = idle_attach,
	.set_filters = idle_set_filters,
	.set_probes = idle_set_probes,
	.set_paused = idle_set_paused,
	.drain = idle_drain,
	.snapshot = idle_snapshot,
	.now = idle_now,
};

#define STAND_IN_FOR(name) \
	extern const struct source_type idle_##name __asm__("__wrap_" #name) __attribute__((alias("idle_source")))
STAND_IN_FOR(hw_source);
STAND_IN_FOR(soft_source);
STAND_IN_FOR(sample_source);
