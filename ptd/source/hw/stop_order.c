/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/stop_order.h"

#include "ptd/source/percpu/sideband.h"

enum {
	NEWEST_BYTES = 4 * KIB /* 50 switches in and out */
};

struct ranking {
	const struct source_snapshot *which;
	uint64_t time; /* of the trigger */
	struct stop_rank rank;

	/* The last switch before the trigger. */
	uint64_t switched_at;
	bool was_busy, ran_trigger;
};

static void consider(struct ranking *ranking, const struct perf_event_header *record)
{
	const struct trace_sample_id *id = sideband_id(record);
	bool is_process = ranking->which->pid && (pid_t)id->pid == ranking->which->pid;
	bool is_thread = ranking->which->tid ? (pid_t)id->tid == ranking->which->tid : is_process;

	ranking->rank.has_process |= is_process;
	if (is_thread)
		ranking->rank.distance =
			MIN(ranking->rank.distance, MAX(id->time, ranking->time) - MIN(id->time, ranking->time));
	if (id->time > ranking->time) {
		ranking->rank.is_busy = true;
	} else if (id->time >= ranking->switched_at) {
		ranking->switched_at = id->time;
		ranking->was_busy = !sideband_leaves_cpu_idle(record);
		ranking->ran_trigger = ranking->was_busy && is_thread;
	}
}

struct stop_rank stop_rank_of(struct hw_cpu *cpu, const struct source_snapshot *which)
{
	bool knows_time = which->time && cpu->hw->percpu.source.setup.pt_info[PERF_PT_CAP_USER_TIME_ZERO];
	struct ranking ranking = { .which = which,
				   .time = knows_time ? which->time : INT64_MAX,
				   .rank.distance = UINT64_MAX };
	uint64_t words[NEWEST_BYTES / sizeof(uint64_t)];
	size_t size = ring_copy_newest(cpu->rings->mapped[RING_SWITCHES], words, sizeof(words));

	if (cpu->starts.count)
		consider(&ranking, &VEC_LAST(&cpu->starts)->header);
	for (size_t offset = 0; offset < size;) {
		const struct perf_event_header *record = (const void *)((const uint8_t *)words + offset);
		consider(&ranking, record);
		offset += record->size;
	}
	ranking.rank.is_busy |= ranking.was_busy;
	if (ranking.ran_trigger)
		ranking.rank.distance = 0;
	return ranking.rank;
}

int stop_rank_compare(const struct stop_rank *a, const struct stop_rank *b)
{
	return COMPARE(a->distance, b->distance) ?: COMPARE(b->has_process, a->has_process) ?: COMPARE(b->is_busy, a->is_busy);
}
