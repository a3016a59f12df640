/* SPDX-License-Identifier: MIT */
/* Moves samples from the rings to the session: all of them in full mode, or the newest in a snapshot. */
#include <string.h>

#include "ptd/source/percpu/sideband.h"
#include "ptd/source/percpu/tasks.h"
#include "ptd/source/sample/sampler.h"

enum {
	EVENT_ID = 1, /* in the trace, in place of the kernel's, which differs for each descriptor */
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

static bool send_records(struct cpu_rings *rings, uint64_t position, void *records, size_t size, pid_t only_pid)
{
	struct trace_piece piece = { .ring = rings->cpu,
				     .tid = only_pid ?: -1,
				     .cpu = rings->cpu,
				     .position = position,
				     .parts = { { records, size } } };
	return !size || sink_trace(rings->percpu->sink, &piece);
}

/* Returns the record if it is a sample, which is then ready for the trace. */
static struct sample_record *take_record(struct sampler *sampler, struct perf_event_header *record)
{
	if (record->type == PERF_RECORD_THROTTLE && !TAKE_AND_SET(sampler->told_of_throttling, true))
		sink_notice(sampler->percpu.sink,
			    "the kernel is throttling the event, so some samples are not taken: sample less often");
	if (record->type != PERF_RECORD_SAMPLE)
		return NULL;
	struct sample_record *sample = (struct sample_record *)record;
	sample->id = EVENT_ID;
	tasks_observe_running(&sampler->percpu, &(struct trace_sample_id){ .pid = sample->pid, .tid = sample->tid });
	return sample;
}

/* ---- Full mode ---- */

/* Reports it twice: as LOST_SAMPLES, from which perf counts them, and as a loss, which ptdecode shows. */
static void report_lost(struct cpu_rings *rings, struct trace_sample_id id, uint64_t count)
{
	struct lost_samples_record record = { { .type = PERF_RECORD_LOST_SAMPLES, .size = sizeof(record) }, count, id };
	if (count)
		sink_sideband(rings->percpu->sink, &record.header);
	percpu_report_loss(rings->percpu, rings->cpu, TRACE_LOSS_RING_FULL, sample_cpu_of(rings)->position, id.time, 0);
}

static void read_ring(struct cpu_rings *rings)
{
	struct sample_cpu *own = sample_cpu_of(rings);
	struct ptbuf_ring *ring = rings->mapped[RING_TRACE];
	const struct perf_event_mmap_page *page = ptbuf_ring_control_page(ring);
	uint64_t held = __atomic_load_n(&page->data_head, __ATOMIC_RELAXED) - page->data_tail;

	/* Only what is there now: with a fast enough writer the ring would never be empty. */
	const struct perf_event_header *record;
	for (uint64_t left = held; left && ptbuf_ring_next_record(ring, &record, NULL) > 0; left -= record->size) {
		own->full_since = 0;
		if (record->type == PERF_RECORD_LOST) {
			report_lost(rings, *sideband_id(record), ((const struct lost_record *)record)->count);
			continue;
		}
		size_t offset = own->waiting.bytes.count;
		if (trace_records_add(&own->waiting, record) < 0) {
			report_lost(rings, (struct trace_sample_id){ .time = rings->percpu->latest_time }, 1);
			continue;
		}
		const struct sample_record *sample = take_record(
			sampler_of(rings->percpu), (struct perf_event_header *)(own->waiting.bytes.items + offset));
		if (!sample)
			own->waiting.bytes.count = offset;
		else if (held + record->size >= rings->percpu->sizes.trace)
			own->full_since = sample->time;
	}
}

static bool send_waiting(struct cpu_rings *rings)
{
	struct sample_cpu *own = sample_cpu_of(rings);
	if (!send_records(rings, own->position, own->waiting.bytes.items, own->waiting.bytes.count, 0))
		return false;
	own->position += TAKE_AND_SET(own->waiting.bytes.count, 0);
	return true;
}

void sampler_drain(struct percpu *percpu)
{
	bool has_news = false;
	VEC_FOREACH(rings, &percpu->cpus) {
		if (!rings->mapped[RING_TRACE] || percpu->output_is_behind)
			continue;
		if (send_waiting(rings))
			read_ring(rings);
		has_news |= sample_cpu_of(rings)->waiting.bytes.count > 0;
	}
	if (!has_news)
		return;

	sideband_drain(percpu); /* only now is the sideband sure to cover the samples */
	VEC_FOREACH(rings, &percpu->cpus) {
		if (!send_waiting(rings)) {
			percpu_set_output_behind(percpu, true);
			return;
		}
	}
	sink_round(percpu->sink);
}

void sampler_report_last_losses(struct sampler *sampler)
{
	VEC_FOREACH(rings, &sampler->percpu.cpus) {
		uint64_t since = TAKE_AND_SET(sample_cpu_of(rings)->full_since, 0);
		if (since)
			report_lost(rings, (struct trace_sample_id){ .time = since }, 0);
	}
}

/* ---- Snapshot mode ---- */

static void report_pause(struct sampler *sampler, struct sampling_pause pause)
{
	percpu_report_loss(&sampler->percpu, sampler->percpu.cpus.items[0].cpu, TRACE_LOSS_TRACING_OFF, 0, pause.time,
			   pause.duration);
}

void sampler_note_pause(struct sampler *sampler, struct sampling_pause pause)
{
	if (sampler->percpu.mode == PTBUF_MODE_FULL) {
		report_pause(sampler, pause);
		return;
	}
	if (sampler->pauses.count == MAX_PAUSES)
		memmove(sampler->pauses.items, sampler->pauses.items + 1, --sampler->pauses.count * sizeof(pause));
	(void)VEC_PUSH(&sampler->pauses, pause);
}

struct samples_copy {
	struct cpu_rings *rings;
	uint8_t *records;
	size_t size;
	bool wrapped;
};

struct samples_copies {
	VEC(struct samples_copy) list;
};

static void copies_free(struct samples_copies *copies)
{
	VEC_FOREACH(copy, &copies->list)
		free(copy->records);
	VEC_FREE(&copies->list);
}

/* Keeps the samples of `pid`, or of all for 0, from `since` on. Returns the time of the oldest that there was. */
static uint64_t keep_samples(struct samples_copy *copy, size_t unsafe_bytes, pid_t pid, uint64_t since)
{
	uint64_t oldest = 0;
	size_t kept = 0;
	for (size_t offset = 0, size; offset < copy->size; offset += size) {
		struct perf_event_header *record = (struct perf_event_header *)(copy->records + offset);
		size = record->size;
		const struct sample_record *sample =
			offset < unsafe_bytes ? NULL : take_record(sampler_of(copy->rings->percpu), record);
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

static int copy_rings(struct percpu *percpu, struct samples_copies *copies, struct ptbuf_error *error)
{
	VEC_FOREACH(rings, &percpu->cpus) {
		if (!rings->mapped[RING_TRACE])
			continue;
		struct samples_copy copy = { .rings = rings };
		if (!VEC_RESERVE(&copies->list, 1) || !(copy.records = malloc(percpu->sizes.trace)))
			return FAIL_NO_MEMORY(error);
		copy.size = ring_copy_backward(rings->mapped[RING_TRACE], copy.records, &copy.wrapped);
		copies->list.items[copies->list.count++] = copy;
	}
	return 0;
}

int sampler_snapshot(struct sampler *sampler, pid_t pid, struct ptbuf_error *error)
{
	struct percpu *percpu = &sampler->percpu;
	AUTO(copies_free) struct samples_copies copies = { 0 };
	int r = copy_rings(percpu, &copies, error);
	if (r < 0)
		return r;
	sideband_drain(percpu);

	/* A quiet CPU's ring reaches further back than a busy one's, and would count for too much in a profile. */
	uint64_t since = 0;
	VEC_FOREACH(copy, &copies.list) {
		/* A sample that was being written during the copy may have torn the oldest ones. */
		uint64_t oldest = keep_samples(copy, copy->wrapped ? SAMPLE_MAX_BYTES : 0, pid, 0);
		if (copy->wrapped && copy->size)
			since = MAX(since, oldest);
	}
	if (since)
		percpu_report_loss(percpu, percpu->cpus.items[0].cpu, TRACE_LOSS_OVERWRITTEN, 0, since, 0);
	VEC_FOREACH(pause, &sampler->pauses)
		if (pause->time + pause->duration > since)
			report_pause(sampler, *pause);
	VEC_FOREACH(copy, &copies.list) {
		keep_samples(copy, 0, pid, since);
		send_records(copy->rings, 0, copy->records, copy->size, pid);
	}
	return 0;
}
