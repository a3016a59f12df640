/* SPDX-License-Identifier: MIT */
/* Merges the lanes' sideband by time: a child's mappings mean nothing before the FORK that another CPU recorded. */
#include <limits.h>

#include "ptd/source/hw/state.h"

enum {
	MAX_SWEEPS = 4,
	MAX_KEPT_STARTS = 64,
	LARGEST_TASK_RECORD = sizeof(struct perf_record_mmap2) + PATH_MAX + sizeof(struct trace_sample_id),
};

const struct trace_sample_id *sideband_id(const struct perf_event_header *record)
{
	return (const struct trace_sample_id *)((const uint8_t *)record + record->size) - 1;
}

static void report_lost_sideband(struct hw *hw, uint64_t time)
{
	sink_loss(hw->session,
		  &(struct trace_record_loss){ .cause = TRACE_LOSS_SIDEBAND, .tid = -1, .cpu = -1, .time = time });
}

void sideband_queue(struct hw *hw, const struct perf_event_header *record)
{
	struct sideband_entry entry = { sideband_id(record)->time, hw->batch.bytes.count };
	if ((trace_records_add(&hw->batch, record) < 0 || !VEC_PUSH(&hw->batch_order, entry)) &&
	    hw->mode == PTBUF_MODE_FULL)
		report_lost_sideband(hw, entry.time);
}

void sideband_take_start(void *context, const struct perf_event_header *record)
{
	struct lane *lane = context;
	if (lane->hw->mode == PTBUF_MODE_FULL) {
		sideband_queue(lane->hw, record);
		return;
	}
	if (lane->starts.count == MAX_KEPT_STARTS)
		memmove(lane->starts.items, lane->starts.items + 1, --lane->starts.count * sizeof(*lane->starts.items));
	if (record->size == sizeof(struct itrace_start))
		(void)VEC_PUSH(&lane->starts, *(const struct itrace_start *)record);
}

static int compare_entries(const void *a, const void *b)
{
	const struct sideband_entry *left = a, *right = b;
	return left->time != right->time ? COMPARE(left->time, right->time) : COMPARE(left->offset, right->offset);
}

bool sideband_leaves_cpu_idle(const struct perf_event_header *record)
{
	return record->misc & PERF_RECORD_MISC_SWITCH_OUT || sideband_id(record)->pid == 0;
}

/* Lanes ascend by CPU, so a CPU's lane is at its own index unless some are offline. */
static struct lane *lane_of(struct hw *hw, uint32_t cpu)
{
	struct lane *lane = &hw->lanes.items[MIN(cpu, hw->lanes.count - 1)];
	while (lane > hw->lanes.items && lane->cpu > (int)cpu)
		lane--;
	return lane;
}

static void note_who_runs(struct hw *hw, const struct perf_event_header *record)
{
	const struct trace_sample_id *id = sideband_id(record);
	struct lane *lane = lane_of(hw, id->cpu);
	if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE ||
	    record->type == PERF_RECORD_ITRACE_START) {
		lane->is_running = !sideband_leaves_cpu_idle(record);
	} else if (record->type == PERF_RECORD_EXIT && hw->scope == PTBUF_SCOPE_FAMILY) {
		/* A task's events are gone before its last switch. */
		lane->is_running = false;
		lane->last_exit_time = id->time;
	}
}

void sideband_deliver(struct hw *hw)
{
	VEC_SORT(&hw->batch_order, compare_entries);
	VEC_FOREACH(entry, &hw->batch_order) {
		const struct perf_event_header *record = (const void *)(hw->batch.bytes.items + entry->offset);
		hw->latest_time = MAX(hw->latest_time, entry->time);
		note_who_runs(hw, record);
		tasks_observe(hw, record);
		sink_sideband(hw->session, record);
	}
	hw->batch_order.count = hw->batch.bytes.count = 0;
}

/* Queues a ring's records and returns their size. */
static size_t read_ring(struct hw *hw, struct ptbuf_ring *ring, bool *lost)
{
	size_t size = 0;
	for (const struct perf_event_header *record; ring && ptbuf_ring_next_record(ring, &record, NULL) > 0;) {
		size += record->size;
		if (record->type != PERF_RECORD_LOST) {
			sideband_queue(hw, record);
			continue;
		}
		*lost = true;
		if (hw->mode == PTBUF_MODE_FULL)
			report_lost_sideband(hw, sideband_id(record)->time);
	}
	return size;
}

/* The kernel owns up to a loss only with its next record, so a ring that was nearly full counts as one too. */
static bool read_tasks(struct hw *hw, bool *lost)
{
	bool found = false;
	VEC_FOREACH(lane, &hw->lanes) {
		size_t size = read_ring(hw, lane->rings[CHANNEL_TASKS], lost);
		*lost |= size + LARGEST_TASK_RECORD > hw->sizes.tasks;
		found |= size > 0;
	}
	return found;
}

void sideband_drain(struct hw *hw)
{
	/* A record may depend on one that reached another ring just after we had looked there. */
	bool lost_tasks = false, lost_switches = false;
	for (int sweep = 0; sweep < MAX_SWEEPS && read_tasks(hw, &lost_tasks); sweep++)
		continue;

	VEC_FOREACH(lane, &hw->lanes) {
		if (lane->event)
			(void)event_read_records(lane->event, NULL);
		if (hw->mode == PTBUF_MODE_FULL)
			read_ring(hw, lane->rings[CHANNEL_SWITCHES], &lost_switches);
	}
	sideband_deliver(hw);
	if (lost_tasks)
		tasks_resynchronize(hw);
}
