/* SPDX-License-Identifier: MIT */
/* Snapshot mode: copying the rings, with the switches that split them and the gaps that they hold. */
#include "ptd/source/hw/state.h"

enum {
	MAX_MARKS = 256
};

/* One lane at one moment. */
struct copy {
	struct lane *lane;
	uint8_t *trace; /* or AUX samples */
	struct ptbuf_snapshot extent;
	uint64_t head;
	uint8_t *switches;
	size_t switches_size;
	bool switches_wrapped;
	bool is_sample;          /* the lane's marks do not apply to it */
	struct gap_mark own_gap; /* for later snapshots; its time is 0 when tracing was off already */
};

struct copies {
	VEC(struct copy) list;
};

static uint64_t ring_offset(const struct lane *lane, uint64_t position)
{
	return position & (lane->hw->sizes.aux - 1);
}

static uint64_t head_of(const struct lane *lane)
{
	return ring_offset(lane, ptbuf_ring_control_page(lane->event->ring)->aux_head);
}

static bool is_overwritten(const struct lane *lane, const struct gap_mark *mark)
{
	uint8_t present[FINGERPRINT_BYTES];
	ring_copy_aux(lane->event->ring, mark->offset - FINGERPRINT_BYTES, sizeof(present), present);
	/* Near the ring's start the bytes before are those of its end, which the first lap writes later. */
	size_t skipped = mark->offset && mark->offset < FINGERPRINT_BYTES ? FINGERPRINT_BYTES - mark->offset : 0;
	return memcmp(present + skipped, mark->fingerprint + skipped, sizeof(present) - skipped) != 0;
}

static void drop_overwritten_marks(struct lane *lane)
{
	size_t kept = 0;
	VEC_FOREACH(mark, &lane->marks)
		if (!is_overwritten(lane, mark))
			lane->marks.items[kept++] = *mark;
	lane->marks.count = kept;
}

static struct gap_mark make_mark(struct lane *lane, uint64_t since)
{
	struct gap_mark mark = { .offset = head_of(lane), .time = since, .duration = hw_now(lane->hw) - since };
	ring_copy_aux(lane->event->ring, mark.offset - FINGERPRINT_BYTES, FINGERPRINT_BYTES, mark.fingerprint);
	return mark;
}

static void keep_mark(struct lane *lane, struct gap_mark mark)
{
	drop_overwritten_marks(lane);
	if (lane->marks.count && VEC_LAST(&lane->marks)->offset == mark.offset) {
		VEC_LAST(&lane->marks)->duration += mark.duration;
		return;
	}
	if (lane->marks.count == MAX_MARKS)
		memmove(lane->marks.items, lane->marks.items + 1, --lane->marks.count * sizeof(mark));
	(void)VEC_PUSH(&lane->marks, mark);
}

void snapshot_note_gap(struct lane *lane, uint64_t since)
{
	keep_mark(lane, make_mark(lane, since));
}

static const struct perf_event_header *switch_at(const struct copy *copy, size_t offset)
{
	return (const struct perf_event_header *)(copy->switches + offset);
}

/* Whether a traced task has been on the CPU at any time since `since`. */
static bool was_in_use(const struct copy *copy, uint64_t since)
{
	const struct lane *lane = copy->lane;
	uint64_t entered = lane->starts.count ? VEC_LAST(&lane->starts)->id.time : 0, left = lane->last_exit_time;
	for (size_t offset = 0; offset < copy->switches_size; offset += switch_at(copy, offset)->size) {
		const struct perf_event_header *record = switch_at(copy, offset);
		uint64_t *latest = sideband_leaves_cpu_idle(record) ? &left : &entered;
		*latest = MAX(*latest, sideband_id(record)->time);
	}
	return entered > left || left >= since;
}

/* The gap that copying caused is kept whether or not the snapshot succeeded. */
static void copies_finish(struct copies *copies)
{
	VEC_FOREACH(copy, &copies->list) {
		if (copy->own_gap.time && was_in_use(copy, copy->own_gap.time))
			keep_mark(copy->lane, copy->own_gap);
		free(copy->trace);
		free(copy->switches);
	}
	VEC_FREE(&copies->list);
}

static void copy_switches(struct copy *copy)
{
	copy->switches_size =
		ring_copy_backward(copy->lane->rings[CHANNEL_SWITCHES], copy->switches, &copy->switches_wrapped);
}

static bool has_run(struct copy *copy, pid_t pid)
{
	for (size_t offset = 0; offset < copy->switches_size; offset += switch_at(copy, offset)->size)
		if ((pid_t)sideband_id(switch_at(copy, offset))->pid == pid)
			return true;
	VEC_FOREACH(start, &copy->lane->starts)
		if ((pid_t)start->pid == pid)
			return true;
	return false;
}

/* The head is stale, and the oldest bytes in flux, unless the event is disabled. */
static void copy_trace(struct copy *copy)
{
	struct lane *lane = copy->lane;
	bool was_enabled = lane->event->enabled;
	uint64_t since = hw_now(lane->hw);
	(void)ptbuf_event_disable(lane->event, NULL);
	ptbuf_ring_snapshot(lane->event->ring, copy->trace, &copy->extent);
	copy->head = head_of(lane);
	drop_overwritten_marks(lane);

	if (!was_enabled) {
		copy_switches(copy);
		return;
	}

	copy->own_gap = make_mark(lane, since);
	(void)ptbuf_event_enable(lane->event, NULL);
	copy_switches(copy);
}

static void copy_samples(struct copy *copy)
{
	if (copy->lane->samples)
		copy->extent.size = ring_copy_backward(copy->lane->samples, copy->trace, &copy->extent.wrapped);
	copy_switches(copy);
}

static int copy_lane(struct lane *lane, pid_t pid, struct copies *copies, struct ptbuf_error *error)
{
	const struct ring_sizes *sizes = &lane->hw->sizes;
	if (!VEC_PUSH(&copies->list, (struct copy){ .lane = lane }))
		return FAIL_NO_MEMORY(error);
	struct copy *copy = VEC_LAST(&copies->list);
	copy->switches = malloc(sizes->switches);
	copy->trace = malloc(sizes->trace);
	if (!copy->switches || !copy->trace)
		return FAIL_NO_MEMORY(error);
	if (pid)
		copy_switches(copy);
	if (pid && !has_run(copy, pid))
		return 0;
	if (members_sample_bytes(lane->hw))
		copy_samples(copy);
	else
		copy_trace(copy);
	return 0;
}

/* If the ring has been overwritten since the fault, the keeper's sample takes its place. */
static void rescue_fault(struct copy *copy, const struct source_snapshot *which)
{
	struct hw *hw = copy->lane->hw;
	struct process_fault fault = { .pid = which->pid, .time = which->time, .tid = which->tid, .ip = which->ip };
	size_t size = fault_keeper_rescue(hw->keeper, copy->lane->cpu, &fault, copy->trace, copy->extent.size,
					  hw->sizes.trace);
	if (!size)
		return;
	copy->extent = (struct ptbuf_snapshot){ .size = size, .wrapped = true };
	copy->is_sample = true;
}

/* Before this, nothing says whose trace it is. 0 when all switches are still there. */
static uint64_t known_since(const struct copy *copy)
{
	return copy->switches_wrapped && copy->switches_size ? sideband_id(switch_at(copy, 0))->time : 0;
}

static void queue_switches(struct copy *copy)
{
	struct hw *hw = copy->lane->hw;
	VEC_FOREACH(start, &copy->lane->starts)
		if (start->id.time >= known_since(copy))
			sideband_queue(hw, &start->header);
	for (size_t offset = 0; offset < copy->switches_size; offset += switch_at(copy, offset)->size)
		sideband_queue(hw, switch_at(copy, offset));
}

static int compare_offsets(const void *a, const void *b)
{
	return COMPARE(((const struct gap_mark *)a)->offset, ((const struct gap_mark *)b)->offset);
}

/* Gives the gaps inside a copy, with offsets in that copy, in order. Returns how many there are. */
static size_t find_gaps(const struct copy *copy, struct gap_mark gaps[static MAX_MARKS + FAULT_PAUSES_MAX])
{
	struct lane *lane = copy->lane;
	size_t size = copy->extent.size, count = 0;
	for (size_t i = 0; !copy->is_sample && i < lane->marks.count; i++) {
		uint64_t age = ring_offset(lane, copy->head - lane->marks.items[i].offset);
		if (age > size)
			continue;
		gaps[count] = lane->marks.items[i];
		gaps[count++].offset = size - age;
	}

	struct fault_pause pauses[FAULT_PAUSES_MAX];
	size_t pause_count =
		lane->hw->keeper ? fault_keeper_pauses(lane->hw->keeper, lane->cpu, copy->trace, size, pauses) : 0;
	for (size_t i = 0; i < pause_count; i++)
		gaps[count++] = (struct gap_mark){ .offset = pauses[i].offset, .time = pauses[i].time };
	qsort(gaps, count, sizeof(*gaps), compare_offsets);
	return count;
}

static void report_copy(const struct copy *copy)
{
	struct lane *lane = copy->lane;
	if (copy->extent.wrapped || known_since(copy))
		hw_report_loss(lane, TRACE_LOSS_OVERWRITTEN, 0, known_since(copy), 0);

	struct gap_mark gaps[MAX_MARKS + FAULT_PAUSES_MAX];
	size_t count = find_gaps(copy, gaps), size = copy->extent.size;
	for (size_t i = 0; i < count; i++)
		hw_report_loss(lane, TRACE_LOSS_TRACING_OFF, gaps[i].offset, gaps[i].time, gaps[i].duration);
	hw_report_trace(lane, &(struct ptbuf_view){ .size = size, .parts = { { copy->trace, size } } });
}

int snapshot_take(struct hw *hw, const struct source_snapshot *which, struct ptbuf_error *error)
{
	/* The rings come first, since their writers do not wait. */
	AUTO(copies_finish) struct copies copies = { 0 };
	VEC_FOREACH(lane, &hw->lanes) {
		int r = lane->event ? event_read_records(lane->event, error) : 0;
		if (r >= 0 && lane->event)
			r = copy_lane(lane, which->pid, &copies, error);
		if (r < 0)
			return r;
	}
	sideband_drain(hw);

	VEC_FOREACH(copy, &copies.list) {
		if (which->at_fault && hw->keeper)
			rescue_fault(copy, which);
		if (copy->extent.size)
			queue_switches(copy);
	}
	sideband_deliver(hw);
	VEC_FOREACH(copy, &copies.list) {
		if (members_sample_bytes(hw))
			members_report_samples(copy->lane, copy->trace, copy->extent.size, which->pid,
					       known_since(copy));
		else
			report_copy(copy);
	}
	hotplug_report(hw);
	return 0;
}
