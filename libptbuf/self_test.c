/* SPDX-License-Identifier: MIT */
#include "libptbuf/self_test.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "libptbuf/event_state.h"

enum {
	BYTES_PER_CALL = 6, /* at least: a TIP packet for the call and one for the return */
	WATERMARKS_TO_CROSS = 2,
	CALLS = WATERMARKS_TO_CROSS * EVENT_MIN_AUX_BYTES / EVENT_WAKEUPS_PER_RING / BYTES_PER_CALL + 100,
	/* A round takes a CPU microseconds. An interrupt can be later than that, and an OVF can cost it its trace. */
	LEAST_ROUNDS = 4,
	PATIENCE_NS = 2 * NS_PER_MS,
};

static void do_nothing(void)
{
}

static long count_switches(void)
{
	struct rusage usage = { 0 };
	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

static long count_aux_records(struct ptbuf_ring *ring)
{
	long count = 0;
	for (const struct perf_event_header *record; ptbuf_ring_next_record(ring, &record, NULL) > 0;)
		count += record->type == PERF_RECORD_AUX;
	return count;
}

static int try_once(const struct ptbuf_pmu *pmu, struct self_test_result *ret, struct ptbuf_error *error)
{
	struct ptbuf_config config;
	struct ptbuf_event_options options = { .size = sizeof(options),
					       .config = &config,
					       .aux_bytes = EVENT_MIN_AUX_BYTES };
	AUTO(ptbuf_event_closep) struct ptbuf_event *event = NULL;
	int r = ptbuf_pmu_parse_event(pmu, "intel_pt/noretcomp/u", &config, error);
	if (r >= 0)
		r = ptbuf_event_open(pmu, &options, &event, error);
	long switches_before = count_switches();
	if (r >= 0)
		r = ptbuf_event_enable(event, error);
	if (r < 0)
		return r;

	void (*volatile indirect)(void) = do_nothing;
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + PATIENCE_NS;
	long records = 0;
	int rounds = 0;
	do {
		for (int i = 0; i < CALLS; i++)
			indirect();
		/* While the event is enabled, only an interrupt or a switch to another task writes an AUX record. */
		records += count_aux_records(event->ring);
		ret->interrupts_arrive = records > count_switches() - switches_before;
	} while (!ret->interrupts_arrive && (++rounds < LEAST_ROUNDS || clock_ns(CLOCK_MONOTONIC) < deadline));
	ret->clock_is_tsc = ptbuf_ring_control_page(event->ring)->cap_user_time_zero;
	r = ptbuf_event_disable(event, error);
	ret->made_trace = ptbuf_ring_control_page(event->ring)->aux_head >= event->attr.aux_watermark;
	return r;
}

int self_test_tracing(const struct ptbuf_pmu *pmu, struct self_test_result *ret, struct ptbuf_error *error)
{
	/* A switch can come without a record, so one failure proves little. */
	int r = try_once(pmu, ret, error);
	return r < 0 || ret->interrupts_arrive ? r : try_once(pmu, ret, error);
}

int self_test_group(const struct ptbuf_pmu *pmu, const struct event_group *group, struct ptbuf_error *error)
{
	struct ptbuf_event_options options = { .size = sizeof(options),
					       .aux_bytes = EVENT_MIN_AUX_BYTES,
					       .mode = PTBUF_MODE_SNAPSHOT };
	AUTO(ptbuf_event_closep) struct ptbuf_event *event = NULL;
	int r = ptbuf_event_open(pmu, &options, &event, error);
	for (int role = 0; r >= 0 && role < MEMBER_ROLES; role++) {
		if (!group->members[role].is_present)
			continue;
		r = group_open_member(&group->members[role], event, ptbuf_event_fd(event), 0, error);
		closep(&r);
	}
	return MIN(r, 0);
}
