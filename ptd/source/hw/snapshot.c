/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/snapshot.h"

#include <string.h>
#include <x86intrin.h>

#include "ptd/source/hw/clock.h"
#include "ptd/source/hw/group_events.h"
#include "ptd/source/hw/hotplug.h"
#include "ptd/source/hw/stop_order.h"
#include "ptd/source/percpu/sideband.h"

enum {
	MAX_MARKS = 256
};

/* One CPU's rings at one moment. */
struct cpu_copy {
	struct hw_cpu *cpu;
	struct stop_rank rank;
	bool is_wanted, was_used;
	uint64_t stopped_at; /* 0 unless its tracing is off for this snapshot */
	uint64_t end_tsc;    /* up to which `trace` has what ran */
	uint8_t *trace;      /* or AUX samples */
	struct ptbuf_snapshot extent;
	uint64_t head;
	uint8_t *switches;
	size_t switches_size;
	bool switches_wrapped;
	bool is_fault_sample;    /* the CPU's gap marks do not apply to it */
	struct gap_mark own_gap; /* that copying caused; its time is 0 when tracing was off already */
};

struct cpu_copies {
	VEC(struct cpu_copy) list;
	uint64_t all_stopped_at;
};

static uint64_t ring_offset(const struct hw_cpu *cpu, uint64_t position)
{
	return position & (cpu->hw->percpu.sizes.aux - 1);
}

static uint64_t head_of(const struct hw_cpu *cpu)
{
	return ring_offset(cpu, ptbuf_ring_control_page(ptbuf_event_ring(cpu->event))->aux_head);
}

static bool is_overwritten(const struct hw_cpu *cpu, const struct gap_mark *mark)
{
	uint8_t present[FINGERPRINT_BYTES];
	ring_copy_aux(ptbuf_event_ring(cpu->event), mark->offset - FINGERPRINT_BYTES, sizeof(present), present);
	/* Near the ring's start the bytes before are those of its end, which the first lap writes later. */
	size_t skipped = mark->offset && mark->offset < FINGERPRINT_BYTES ? FINGERPRINT_BYTES - mark->offset : 0;
	return memcmp(present + skipped, mark->fingerprint + skipped, sizeof(present) - skipped) != 0;
}

static void drop_overwritten_marks(struct hw_cpu *cpu)
{
	size_t kept = 0;
	VEC_FOREACH(mark, &cpu->marks)
		if (!is_overwritten(cpu, mark))
			cpu->marks.items[kept++] = *mark;
	cpu->marks.count = kept;
	cpu->has_doubt_mark = cpu->has_doubt_mark && !is_overwritten(cpu, &cpu->doubt_mark);
}

static struct gap_mark make_mark(struct hw_cpu *cpu, uint64_t since)
{
	struct gap_mark mark = { .offset = head_of(cpu), .time = since, .duration = hw_now(cpu->hw) - since };
	ring_copy_aux(ptbuf_event_ring(cpu->event), mark.offset - FINGERPRINT_BYTES, FINGERPRINT_BYTES,
		      mark.fingerprint);
	return mark;
}

static void keep_mark(struct hw_cpu *cpu, struct gap_mark mark)
{
	drop_overwritten_marks(cpu);
	if (cpu->marks.count && VEC_LAST(&cpu->marks)->offset == mark.offset) {
		VEC_LAST(&cpu->marks)->duration += mark.duration;
		return;
	}
	if (cpu->marks.count == MAX_MARKS)
		memmove(cpu->marks.items, cpu->marks.items + 1, --cpu->marks.count * sizeof(mark));
	(void)VEC_PUSH(&cpu->marks, mark);
}

void snapshot_note_gap(struct hw_cpu *cpu, uint64_t since)
{
	keep_mark(cpu, make_mark(cpu, since));
}

static const struct perf_event_header *switch_at(const struct cpu_copy *copy, size_t offset)
{
	return (const struct perf_event_header *)(copy->switches + offset);
}

/* Whether a traced task has been on the CPU at any time since `since`. */
static bool was_in_use(const struct cpu_copy *copy, uint64_t since)
{
	const struct hw_cpu *cpu = copy->cpu;
	uint64_t entered = cpu->starts.count ? VEC_LAST(&cpu->starts)->id.time : 0, left = cpu->last_exit_time;
	for (size_t offset = 0; offset < copy->switches_size; offset += switch_at(copy, offset)->size) {
		const struct perf_event_header *record = switch_at(copy, offset);
		uint64_t *latest = sideband_leaves_cpu_idle(record) ? &left : &entered;
		*latest = MAX(*latest, sideband_id(record)->time);
	}
	return entered > left || left >= since;
}

static void resume(struct cpu_copy *copy)
{
	if (!copy->stopped_at)
		return;
	copy->own_gap = make_mark(copy->cpu, TAKE_AND_SET(copy->stopped_at, 0));
	(void)ptbuf_event_enable(copy->cpu->event, NULL);
}

/* The gap that copying caused is kept whether or not the snapshot succeeded. */
static void copies_finish(struct cpu_copies *copies)
{
	VEC_FOREACH(copy, &copies->list) {
		resume(copy);
		if (copy->own_gap.time && was_in_use(copy, copy->own_gap.time))
			keep_mark(copy->cpu, copy->own_gap);
		free(copy->trace);
		free(copy->switches);
	}
	VEC_FREE(&copies->list);
}

static void copy_switches(struct cpu_copy *copy)
{
	copy->switches_size =
		ring_copy_backward(copy->cpu->rings->mapped[RING_SWITCHES], copy->switches, &copy->switches_wrapped);
}

static bool has_run(struct cpu_copy *copy, pid_t pid)
{
	for (size_t offset = 0; offset < copy->switches_size; offset += switch_at(copy, offset)->size)
		if ((pid_t)sideband_id(switch_at(copy, offset))->pid == pid)
			return true;
	VEC_FOREACH(start, &copy->cpu->starts)
		if ((pid_t)start->pid == pid)
			return true;
	return false;
}

/* Unless the event is disabled, the head is stale and the oldest bytes are in flux. */
static int stop_if_wanted(struct cpu_copy *copy, pid_t pid, struct ptbuf_error *error)
{
	struct hw_cpu *cpu = copy->cpu;
	copy->switches = malloc(cpu->hw->percpu.sizes.switches);
	if (!copy->switches)
		return FAIL_NO_MEMORY(error);
	copy->is_wanted = !pid || copy->rank.has_process;
	if (!copy->is_wanted) {
		copy_switches(copy);
		copy->is_wanted = has_run(copy, pid);
	}
	if (!copy->is_wanted || cpu->hw->percpu.aux_sample_bytes)
		return 0;
	copy->stopped_at = event_is_enabled(cpu->event) ? hw_now(cpu->hw) : 0;
	copy->end_tsc = __rdtsc();
	(void)ptbuf_event_disable(cpu->event, NULL);
	return 0;
}

static int copy_and_resume(struct cpu_copy *copy, struct ptbuf_error *error)
{
	struct hw_cpu *cpu = copy->cpu;
	copy->trace = malloc(cpu->hw->percpu.sizes.trace);
	if (!copy->trace)
		return FAIL_NO_MEMORY(error);
	if (cpu->samples) {
		copy->extent.size = ring_copy_backward(cpu->samples, copy->trace, &copy->extent.wrapped);
	} else if (!cpu->hw->percpu.aux_sample_bytes) {
		ptbuf_ring_snapshot(ptbuf_event_ring(cpu->event), copy->trace, &copy->extent);
		copy->head = head_of(cpu);
		drop_overwritten_marks(cpu);
		resume(copy);
	}
	copy_switches(copy);
	return 0;
}

static int compare_ranks(const void *a, const void *b)
{
	return stop_rank_compare(&((const struct cpu_copy *)a)->rank, &((const struct cpu_copy *)b)->rank);
}

static int compare_cpus(const void *a, const void *b)
{
	return COMPARE(((const struct cpu_copy *)a)->cpu->number, ((const struct cpu_copy *)b)->cpu->number);
}

/* Every CPU is stopped before any is copied, since their writers do not wait. */
static int copy_rings(struct hw *hw, const struct source_snapshot *which, struct cpu_copies *copies,
		      struct ptbuf_error *error)
{
	int r = 0;
	VEC_FOREACH(cpu, &hw->cpus) {
		if (!cpu->event)
			continue;
		r = event_read_records(cpu->event, error);
		if (r < 0)
			return r;
		if (!VEC_PUSH(&copies->list, (struct cpu_copy){ .cpu = cpu, .rank = stop_rank_of(cpu, which) }))
			return FAIL_NO_MEMORY(error);
	}
	VEC_SORT(&copies->list, compare_ranks);
	VEC_FOREACH(copy, &copies->list)
		if (r >= 0)
			r = stop_if_wanted(copy, which->pid, error);
	copies->all_stopped_at = hw->percpu.source.setup.pt_info[PERF_PT_CAP_USER_TIME_ZERO] ? hw_now(hw) : UINT64_MAX;
	VEC_FOREACH(copy, &copies->list)
		if (r >= 0 && copy->is_wanted)
			r = copy_and_resume(copy, error);
	/* A thread may have come by while the others were being stopped. */
	VEC_FOREACH(copy, &copies->list)
		if (r >= 0 && !copy->is_wanted)
			copy_switches(copy);
	VEC_SORT(&copies->list, compare_cpus);
	return r;
}

/* If the ring has been overwritten since the fault, the AUX sample from the fault takes its place. */
static void use_fault_sample(struct cpu_copy *copy, const struct source_snapshot *which)
{
	struct hw *hw = copy->cpu->hw;
	struct process_fault fault = { .pid = which->pid, .time = which->time, .tid = which->tid, .ip = which->ip };
	size_t size = fault_sampler_recover(hw->fault_sampler, copy->cpu->number, &fault, copy->trace,
					    copy->extent.size, hw->percpu.sizes.trace);
	if (!size)
		return;
	copy->extent = (struct ptbuf_snapshot){ .size = size, .wrapped = true };
	copy->is_fault_sample = true;

	const uint64_t *info = hw->percpu.source.setup.pt_info;
	uint64_t end = hw_time_of(hw, copy->end_tsc);
	if (info[PERF_PT_CAP_USER_TIME_ZERO] && which->time < end)
		copy->end_tsc -=
			((unsigned __int128)(end - which->time) << info[PERF_PT_TIME_SHIFT]) / info[PERF_PT_TIME_MULT];
}

/* The time of the oldest switch: earlier trace cannot be given to a thread. 0 when no switch was overwritten. */
static uint64_t known_since(const struct cpu_copy *copy)
{
	return copy->switches_wrapped && copy->switches_size ? sideband_id(switch_at(copy, 0))->time : 0;
}

static void queue_switch(struct cpu_copy *copy, const struct perf_event_header *record, uint64_t until)
{
	uint64_t time = sideband_id(record)->time;
	if (time < known_since(copy) || time > until)
		return;
	sideband_queue(&copy->cpu->hw->percpu, record);
	copy->was_used = true;
}

/* What runs after `until` is no part of the snapshot, and its switches would tell of trace that is missing. */
static void queue_switches(struct cpu_copy *copy, uint64_t until)
{
	VEC_FOREACH(start, &copy->cpu->starts)
		queue_switch(copy, &start->header, until);
	for (size_t offset = 0; offset < copy->switches_size; offset += switch_at(copy, offset)->size)
		queue_switch(copy, switch_at(copy, offset), until);
}

static int compare_offsets(const void *a, const void *b)
{
	return COMPARE(((const struct gap_mark *)a)->offset, ((const struct gap_mark *)b)->offset);
}

/* Gives the gaps inside a copy, with offsets in that copy, in order. Returns how many there are. */
static size_t find_gaps(const struct cpu_copy *copy, struct gap_mark gaps[static MAX_MARKS + FAULT_PAUSES_MAX])
{
	struct hw_cpu *cpu = copy->cpu;
	size_t size = copy->extent.size, count = 0;
	for (size_t i = 0; !copy->is_fault_sample && i < cpu->marks.count; i++) {
		uint64_t age = ring_offset(cpu, copy->head - cpu->marks.items[i].offset);
		if (age > size)
			continue;
		gaps[count] = cpu->marks.items[i];
		gaps[count++].offset = size - age;
	}

	struct fault_pause pauses[FAULT_PAUSES_MAX];
	size_t pause_count = cpu->hw->fault_sampler ? fault_sampler_pauses(cpu->hw->fault_sampler, cpu->number,
									   copy->trace, size, pauses)
						    : 0;
	for (size_t i = 0; i < pause_count; i++)
		gaps[count++] = (struct gap_mark){ .offset = pauses[i].offset, .time = pauses[i].time };
	qsort(gaps, count, sizeof(*gaps), compare_offsets);
	return count;
}

/* Where the trace begins that is not in doubt. */
static size_t usable_start(const struct cpu_copy *copy)
{
	const struct hw_cpu *cpu = copy->cpu;
	if (!cpu->has_doubt_mark || copy->is_fault_sample)
		return 0;
	return copy->extent.size - MIN(ring_offset(cpu, copy->head - cpu->doubt_mark.offset), copy->extent.size);
}

static void report_copy(const struct cpu_copy *copy)
{
	struct hw_cpu *cpu = copy->cpu;
	size_t start = usable_start(copy), size = copy->extent.size - start;
	if (copy->extent.wrapped || known_since(copy) || start)
		hw_report_loss(cpu, TRACE_LOSS_OVERWRITTEN, 0, known_since(copy), 0);

	struct gap_mark gaps[MAX_MARKS + FAULT_PAUSES_MAX];
	size_t count = find_gaps(copy, gaps);
	for (const struct gap_mark *gap = gaps; gap < gaps + count; gap++)
		if (!start || gap->offset > start)
			hw_report_loss(cpu, TRACE_LOSS_TRACING_OFF, gap->offset - start, gap->time, gap->duration);
	hw_report_trace(cpu, &(struct ptbuf_view){ .size = size, .parts = { { copy->trace + start, size } } },
			copy->end_tsc);
}

/* This snapshot has said that its sideband is wrong. Later ones leave out the trace that it is wrong for. */
static void mark_doubt(struct hw *hw)
{
	hw->doubted_until = hw_now(hw);
	VEC_FOREACH(cpu, &hw->cpus) {
		cpu->has_doubt_mark = cpu->event;
		if (cpu->event)
			cpu->doubt_mark = make_mark(cpu, hw->doubted_until);
	}
}

int snapshot_take(struct hw *hw, const struct source_snapshot *which, struct ptbuf_error *error)
{
	AUTO(copies_finish) struct cpu_copies copies = { 0 };
	int r = copy_rings(hw, which, &copies, error);
	if (r < 0)
		return r;
	sideband_drain(&hw->percpu);
	bool is_in_doubt = clock_check(hw);
	is_in_doubt |= kernel_watch_snapshot(hw->kernel);

	VEC_FOREACH(copy, &copies.list) {
		if (copy->is_wanted && which->at_fault && hw->fault_sampler)
			use_fault_sample(copy, which);
		queue_switches(copy, hw->percpu.aux_sample_bytes ? UINT64_MAX : copies.all_stopped_at);
	}
	sideband_deliver(&hw->percpu);
	VEC_FOREACH(copy, &copies.list) {
		if (hw->percpu.aux_sample_bytes)
			group_events_report_samples(copy->cpu, copy->trace, copy->extent.size, which->pid,
						    MAX(known_since(copy), hw->doubted_until));
		else if (copy->is_wanted)
			report_copy(copy);
		else if (copy->was_used)
			hw_report_loss(copy->cpu, TRACE_LOSS_OVERWRITTEN, 0, known_since(copy), 0);
	}
	if (is_in_doubt)
		mark_doubt(hw);
	hotplug_report(hw);
	return 0;
}
