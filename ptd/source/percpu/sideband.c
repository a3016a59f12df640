/* SPDX-License-Identifier: MIT */
#include "ptd/source/percpu/sideband.h"

#include <limits.h>

#include "ptd/source/percpu/tasks.h"

enum {
	MAX_SWEEPS = 4,
	LARGEST_TASK_RECORD = sizeof(struct perf_record_mmap2) + PATH_MAX + sizeof(struct trace_sample_id),
	LARGEST_SWITCH_RECORD = sizeof(struct perf_event_header) + sizeof(uint64_t) + sizeof(struct trace_sample_id),
};

struct perf_event_attr sideband_dummy_attr(void)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
					 .size = sizeof(struct perf_event_attr),
					 .config = PERF_COUNT_SW_DUMMY,
					 .sample_period = 1,
					 .sample_type = TRACE_SAMPLE_TYPE,
					 .sample_id_all = 1,
					 .disabled = 1,
					 .exclude_kernel = 1,
					 .exclude_hv = 1 };
}

const struct trace_sample_id *sideband_id(const struct perf_event_header *record)
{
	return (const struct trace_sample_id *)((const uint8_t *)record + record->size) - 1;
}

void sideband_report_loss(struct percpu *percpu, uint64_t time)
{
	sink_loss(percpu->sink,
		  &(struct trace_record_loss){ .cause = TRACE_LOSS_SIDEBAND, .tid = -1, .cpu = -1, .time = time });
}

void sideband_queue(struct percpu *percpu, const struct perf_event_header *record)
{
	struct sideband_entry entry = { sideband_id(record)->time, percpu->queued.bytes.count };
	if ((trace_records_add(&percpu->queued, record) < 0 || !VEC_PUSH(&percpu->queued_order, entry)) &&
	    percpu->mode == PTBUF_MODE_FULL)
		sideband_report_loss(percpu, entry.time);
}

int sideband_compare_entries(const void *a, const void *b)
{
	const struct sideband_entry *left = a, *right = b;
	return left->time != right->time ? COMPARE(left->time, right->time) : COMPARE(left->offset, right->offset);
}

bool sideband_leaves_cpu_idle(const struct perf_event_header *record)
{
	return record->misc & PERF_RECORD_MISC_SWITCH_OUT || sideband_id(record)->pid == 0;
}

void sideband_deliver(struct percpu *percpu)
{
	VEC_SORT(&percpu->queued_order, sideband_compare_entries);
	VEC_FOREACH(entry, &percpu->queued_order) {
		const struct perf_event_header *record = (const void *)(percpu->queued.bytes.items + entry->offset);
		percpu->latest_time = MAX(percpu->latest_time, entry->time);
		tasks_observe(percpu, record);
		if (percpu->ops->observe)
			percpu->ops->observe(percpu, record);
		sink_sideband(percpu->sink, record);
	}
	percpu->queued_order.count = percpu->queued.bytes.count = 0;
}

/* Queues a ring's records and returns their size. */
static size_t read_ring(struct percpu *percpu, struct ptbuf_ring *ring, bool *lost)
{
	size_t size = 0;
	for (const struct perf_event_header *record; ring && ptbuf_ring_next_record(ring, &record, NULL) > 0;) {
		size += record->size;
		if (record->type != PERF_RECORD_LOST) {
			sideband_queue(percpu, record);
			continue;
		}
		*lost = true;
		if (percpu->mode == PTBUF_MODE_FULL)
			sideband_report_loss(percpu, sideband_id(record)->time);
	}
	return size;
}

/* PERF_RECORD_LOST comes only with the next record, so a ring that was nearly full counts as a loss too. */
static bool read_tasks(struct percpu *percpu, bool *lost)
{
	bool found = false;
	VEC_FOREACH(rings, &percpu->cpus) {
		size_t size = read_ring(percpu, rings->mapped[RING_TASKS], lost);
		*lost |= size + LARGEST_TASK_RECORD > percpu->sizes.tasks;
		found |= size > 0;
	}
	return found;
}

static void read_switches(struct percpu *percpu, struct cpu_rings *rings)
{
	bool lost = false;
	size_t size = read_ring(percpu, rings->mapped[RING_SWITCHES], &lost);
	rings->lost_switches |= lost || size + LARGEST_SWITCH_RECORD > percpu->sizes.switches;
}

void sideband_drain(struct percpu *percpu)
{
	/* A record may depend on one that reached another ring just after we had looked there. */
	bool lost_tasks = false;
	for (int sweep = 0; sweep < MAX_SWEEPS && read_tasks(percpu, &lost_tasks); sweep++)
		continue;

	VEC_FOREACH(rings, &percpu->cpus) {
		if (percpu->ops->queue_sideband)
			percpu->ops->queue_sideband(rings);
		if (percpu->mode == PTBUF_MODE_FULL)
			read_switches(percpu, rings);
	}
	sideband_deliver(percpu);
	if (!lost_tasks)
		return;
	tasks_resynchronize(percpu);
	if (percpu->ops->tasks_lost)
		percpu->ops->tasks_lost(percpu);
}
