/* SPDX-License-Identifier: MIT */
/* Moves samples from the rings to the session: all of them in full mode, or the newest in a snapshot. */
#include <string.h>

#include "ptd/source/sample/sampler.h"

enum {
	EVENT_ID = 1, /* in the trace, in place of the kernel's id for each tap */
	MAX_PAUSES = 256,
};

struct lost_record {
	struct perf_event_header header;
	uint64_t id, count;
};

struct lost_samples_record {
	struct perf_event_header header;
	uint64_t count;
	struct trace_sample_id id;
};

static bool send_records(struct lane *lane, uint64_t position, void *records, size_t size, pid_t only_pid)
{
	struct trace_piece piece = { .ring = lane->cpu,
				     .tid = only_pid ?: -1,
				     .cpu = lane->cpu,
				     .position = position,
				     .parts = { { records, size } } };
	return !size || sink_trace(lane->hw->session, &piece);
}

/* Returns the record if it is a sample, which is then ready for the trace. */
static struct sample_record *adopt(struct sampler *sampler, struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_THROTTLE && !TAKE_AND_SET(sampler->told_of_throttling, true))
		sink_notice(sampler->hw.session,
			    "the kernel is throttling the event, so some samples are not taken: sample less often");
	if (record->type != PERF_RECORD_SAMPLE)
		return NULL;
	struct sample_record *sample = (struct sample_record *)record;
	sample->id = EVENT_ID;
	tasks_observe_running(&sampler->hw, &(struct trace_sample_id){ .pid = sample->pid, .tid = sample->tid });
	return sample;
}

/* ---- Full mode ---- */

/* Once for perf, which counts the samples, and once for the session. */
static void report_lost(struct lane *lane, struct trace_sample_id id, uint64_t count)
{
	struct lost_samples_record record = { { .type = PERF_RECORD_LOST_SAMPLES, .size = sizeof(record) }, count, id };
	if (count)
		sink_sideband(lane->hw->session, &record.header);
	hw_report_loss(lane, TRACE_LOSS_RING_FULL, sample_lane_of(lane)->position, id.time, 0);
}

static void read_ring(struct lane *lane)
{
	struct sample_lane *own = sample_lane_of(lane);
	struct ptbuf_ring *ring = lane->rings[CHANNEL_TRACE];
	const struct perf_event_mmap_page *page = ptbuf_ring_control_page(ring);
	uint64_t held = __atomic_load_n(&page->data_head, __ATOMIC_RELAXED) - page->data_tail;

	/* Only as far as that, or a fast enough writer would keep us here. */
	const struct perf_event_header *record;
	for (uint64_t left = held; left && ptbuf_ring_next_record(ring, &record, NULL) > 0; left -= record->size) {
		own->full_since = 0;
		if (record->type == PERF_RECORD_LOST) {
			report_lost(lane, *sideband_id(record), ((const struct lost_record *)record)->count);
			continue;
		}
		size_t offset = own->waiting.bytes.count;
		if (trace_records_add(&own->waiting, record) < 0) {
			report_lost(lane, (struct trace_sample_id){ .time = lane->hw->latest_time }, 1);
			continue;
		}
		const struct sample_record *sample =
			adopt(sampler_of(lane->hw), (struct perf_event_header *)(own->waiting.bytes.items + offset));
		if (!sample)
			own->waiting.bytes.count = offset;
		else if (held + record->size >= lane->hw->sizes.trace)
			own->full_since = sample->time;
	}
}

static bool hand_over(struct lane *lane)
{
	struct sample_lane *own = sample_lane_of(lane);
	if (!send_records(lane, own->position, own->waiting.bytes.items, own->waiting.bytes.count, 0))
		return false;
	own->position += TAKE_AND_SET(own->waiting.bytes.count, 0);
	return true;
}

void rings_drain(struct hw *hw)
{
	bool has_news = false;
	VEC_FOREACH(lane, &hw->lanes) {
		if (!lane->rings[CHANNEL_TRACE] || hw->output_is_behind)
			continue;
		if (hand_over(lane))
			read_ring(lane);
		has_news |= sample_lane_of(lane)->waiting.bytes.count > 0;
	}
	if (!has_news)
		return;

	sideband_drain(hw); /* only now is the sideband sure to cover the samples */
	VEC_FOREACH(lane, &hw->lanes) {
		if (!hand_over(lane)) {
			full_set_output_behind(hw, true);
			return;
		}
	}
	sink_round(hw->session);
}

void rings_settle(struct sampler *sampler)
{
	VEC_FOREACH(lane, &sampler->hw.lanes) {
		uint64_t since = TAKE_AND_SET(sample_lane_of(lane)->full_since, 0);
		if (since)
			report_lost(lane, (struct trace_sample_id){ .time = since }, 0);
	}
}

/* ---- Snapshot mode ---- */

static void report_pause(struct sampler *sampler, struct pause pause)
{
	hw_report_loss(sampler->hw.lanes.items, TRACE_LOSS_TRACING_OFF, 0, pause.time, pause.duration);
}

void rings_note_pause(struct sampler *sampler, struct pause pause)
{
	if (sampler->hw.mode == PTBUF_MODE_FULL) {
		report_pause(sampler, pause);
		return;
	}
	if (sampler->pauses.count == MAX_PAUSES)
		memmove(sampler->pauses.items, sampler->pauses.items + 1, --sampler->pauses.count * sizeof(pause));
	(void)VEC_PUSH(&sampler->pauses, pause);
}

struct copy {
	struct lane *lane;
	uint8_t *records;
	size_t size;
	bool wrapped;
};

struct copies {
	VEC(struct copy) list;
};

static void copies_free(struct copies *copies)
{
	VEC_FOREACH(copy, &copies->list)
		free(copy->records);
	VEC_FREE(&copies->list);
}

/* Keeps the samples of `pid`, or of all for 0, from `since` on. Returns the time of the oldest that there was. */
static uint64_t sift(struct copy *copy, size_t unsafe_bytes, pid_t pid, uint64_t since)
{
	uint64_t oldest = 0;
	size_t kept = 0;
	for (size_t offset = 0, size; offset < copy->size; offset += size) {
		struct perf_event_header *record = (struct perf_event_header *)(copy->records + offset);
		size = record->size;
		const struct sample_record *sample =
			offset < unsafe_bytes ? NULL : adopt(sampler_of(copy->lane->hw), record);
		if (sample && !oldest)
			oldest = sample->time;
		if (!sample || sample->time < since || (pid && (pid_t)sample->pid != pid))
			continue;
		memmove(copy->records + kept, record, size);
		kept += size;
	}
	copy->size = kept;
	return oldest;
}

static int copy_rings(struct hw *hw, struct copies *copies, struct ptbuf_error *error)
{
	VEC_FOREACH(lane, &hw->lanes) {
		if (!lane->rings[CHANNEL_TRACE])
			continue;
		struct copy copy = { .lane = lane };
		if (!VEC_RESERVE(&copies->list, 1) || !(copy.records = malloc(hw->sizes.trace)))
			return FAIL_NO_MEMORY(error);
		copy.size = ring_copy_backward(lane->rings[CHANNEL_TRACE], copy.records, &copy.wrapped);
		copies->list.items[copies->list.count++] = copy;
	}
	return 0;
}

int rings_snapshot(struct sampler *sampler, pid_t pid, struct ptbuf_error *error)
{
	struct hw *hw = &sampler->hw;
	AUTO(copies_free) struct copies copies = { 0 };
	int r = copy_rings(hw, &copies, error);
	if (r < 0)
		return r;
	sideband_drain(hw);

	/* A quiet CPU's ring reaches further back than a busy one's, and would count for too much in a profile. */
	uint64_t since = 0;
	VEC_FOREACH(copy, &copies.list) {
		/* A sample that was being written during the copy may have torn the oldest ones. */
		uint64_t oldest = sift(copy, copy->wrapped ? SAMPLE_MAX_BYTES : 0, pid, 0);
		if (copy->wrapped && copy->size)
			since = MAX(since, oldest);
	}
	if (since)
		hw_report_loss(hw->lanes.items, TRACE_LOSS_OVERWRITTEN, 0, since, 0);
	VEC_FOREACH(pause, &sampler->pauses)
		if (pause->time + pause->duration > since)
			report_pause(sampler, *pause);
	VEC_FOREACH(copy, &copies.list) {
		sift(copy, 0, pid, since);
		send_records(copy->lane, 0, copy->records, copy->size, pid);
	}
	return 0;
}
