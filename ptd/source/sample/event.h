/* SPDX-License-Identifier: MIT */
/* Which event is sampled, how often, and on which CPUs. */
#pragma once

#include "libptbuf/counter.h"
#include "libptbuf/host.h"
#include "tracefile/format.h"

#define SAMPLE_TYPE (TRACE_SAMPLE_TYPE | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN)

/* A record of that type. Its call chain follows. */
struct sample_record {
	struct perf_event_header header;
	uint64_t id;
	uint64_t ip;
	uint32_t pid, tid;
	uint64_t time;
	uint32_t cpu, reserved;
	uint64_t period;
	uint64_t chain_length;
};

enum {
	SAMPLE_DEFAULT_HZ = 999, /* not 1000, so as not to keep step with the program's own timers */
	SAMPLE_MAX_BYTES =
		sizeof(struct sample_record) + (PERF_MAX_STACK_DEPTH + PERF_MAX_CONTEXTS_PER_STACK) * sizeof(uint64_t),
};

struct sample_event {
	struct counter counter; /* its attribute lacks only the watermark and write_backward */
	char text[256];         /* as perf spells it, rate and modes included */
};

struct sample_options {
	const char *root; /* of /proc and /sys; NULL for "/" */
	const struct host *host;
	const char *text; /* NULL for cycles, or cpu-clock where those cannot be had */
	bool user_only;
	bool cpu_wide;
	/* Opens the event and closes it again. Returns 0, or the kernel's negative errno. */
	int (*try_open)(const struct perf_event_attr *attr, bool cpu_wide, int cpu);
};

/* With a list of sources, the event may be meant for an earlier one. The default is then sampled. Takes NULL. */
bool sample_event_is_pt(const char *text);

/* -ENODEV when this machine or user cannot have it. */
int sample_event_choose(const struct sample_options *options, struct sample_event *ret, struct ptbuf_error *error);

/* The attribute for one CPU. False when the event does not exist on that kind of core. */
bool sample_event_for_cpu(const char *root, const struct sample_event *event, int cpu, struct perf_event_attr *ret);
