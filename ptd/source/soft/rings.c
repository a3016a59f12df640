/* SPDX-License-Identifier: MIT */
/* A ring for each thread, within one limit on memory. */
#include <string.h>
#include <x86intrin.h>

#include "base/error.h"
#include "base/units.h"
#include "ptd/source/soft/soft.h"

#define DEFAULT_RING_BYTES (4 * MIB)
#define DEFAULT_MEMORY_BYTES (64 * MIB)
#define SMALL_RING_BYTES (256 * KIB)
#define MIN_RING_BYTES (16 * KIB)

enum {
	MAX_ENDED_RINGS = 1024,
	RESERVED_RINGS = 256, /* of the least size, which small rings leave room for */
};

int soft_plan_memory(struct soft *soft, struct ptbuf_error *error)
{
	uint64_t ring = soft->request->ring_bytes;
	soft->memory_bytes = soft->request->memory_bytes ?: MAX(DEFAULT_MEMORY_BYTES, ring * 4);
	if (ring > SOURCE_MAX_RING_BYTES)
		return FAIL(error, -EINVAL, "a ring holds at most %s", format_size(SOURCE_MAX_RING_BYTES).text);
	if (ring && (ring < MIN_RING_BYTES || ring & (ring - 1)))
		return FAIL(error, -EINVAL, "a ring's size must be a power of two, and %s or more",
			    format_size(MIN_RING_BYTES).text);
	if ((ring ?: MIN_RING_BYTES) > soft->memory_bytes)
		return FAIL(error, -EINVAL, "a ring of %s does not fit in %s: raise --memory or lower --size",
			    format_size(ring ?: MIN_RING_BYTES).text, format_size(soft->memory_bytes).text);

	soft->ring_bytes = ring ?: DEFAULT_RING_BYTES;
	while (!ring && soft->ring_bytes > MAX(MIN_RING_BYTES, soft->memory_bytes / 4))
		soft->ring_bytes /= 2;
	return 0;
}

static void remove_ring(struct soft *soft, size_t position)
{
	struct soft_ring **slot = &soft->rings.items[position];
	soft->source.counters.rings--;
	soft->source.counters.ring_bytes -= (*slot)->charge;
	ptbuf_ring_close((*slot)->memory);
	free(*slot);
	memmove(slot, slot + 1, (--soft->rings.count - position) * sizeof(*slot));
}

/* How many threads will come is unknown, so the first get half of the memory, and later ones share the rest. */
static uint64_t next_ring_size(const struct soft *soft)
{
	uint64_t used = 0;
	VEC_FOREACH(ring, &soft->rings)
		used += (*ring)->process ? (*ring)->charge : 0;
	uint64_t small = MIN(soft->ring_bytes, SMALL_RING_BYTES);
	if (!used || used + soft->ring_bytes <= soft->memory_bytes / 2)
		return soft->ring_bytes;
	if (used + small + MAX(soft->memory_bytes / 8, RESERVED_RINGS * MIN_RING_BYTES) <= soft->memory_bytes)
		return small;
	return used + MIN_RING_BYTES <= soft->memory_bytes ? MIN_RING_BYTES : 0;
}

static void drop_old_rings(struct soft *soft, uint64_t needed)
{
	size_t ended = 0;
	VEC_FOREACH(ring, &soft->rings)
		ended += !(*ring)->process;
	for (size_t i = 0; i < soft->rings.count;) {
		if (ended < MAX_ENDED_RINGS && soft->source.counters.ring_bytes + needed <= soft->memory_bytes)
			return;
		if (soft->rings.items[i]->process) {
			i++;
			continue;
		}
		remove_ring(soft, i);
		ended--;
	}
}

static void announce_settings(const struct soft *soft, const struct soft_ring *ring)
{
	struct soft_ring_page *page = (struct soft_ring_page *)ptbuf_ring_control_page(ring->memory);
	__atomic_store_n(&page->settings_generation, soft->settings.generation, __ATOMIC_RELAXED);
}

void soft_rings_announce_settings(struct soft *soft)
{
	VEC_FOREACH(ring, &soft->rings)
		announce_settings(soft, *ring);
}

int soft_ring_add(struct soft_process *process, pid_t tid, struct ptbuf_error *error)
{
	struct soft *soft = process->soft;
	struct ptbuf_ring_options options = {
		.size = sizeof(options),
		.aux_bytes = next_ring_size(soft),
		.mode = soft->settings.overwrite ? PTBUF_MODE_SNAPSHOT : PTBUF_MODE_FULL,
		.writer_lead = SOFT_WRITE_AHEAD,
	};
	if (!options.aux_bytes)
		return FAIL(error, -ENOMEM, "there was no ring for one of its threads: raise --memory");
	if (soft->settings.overwrite) {
		drop_old_rings(soft, options.aux_bytes);
		if (options.aux_bytes < soft->ring_bytes && !TAKE_AND_SET(soft->has_shrunk_rings, true))
			sink_notice(soft->session, "further threads get rings of %s or less, to stay within %s",
				    format_size(options.aux_bytes).text, format_size(soft->memory_bytes).text);
	}

	AUTO(freep) struct soft_ring *ring = calloc(1, sizeof(*ring));
	if (!ring || !VEC_RESERVE(&soft->rings, 1))
		return FAIL_NO_MEMORY(error);
	int memfd;
	int r = ptbuf_ring_create(&options, &ring->memory, &memfd, error);
	if (r < 0)
		return r;
	ring->process = process;
	ring->index = soft->next_ring_index++;
	ring->pid = process->pid;
	ring->tid = tid;
	ring->charge = options.aux_bytes;
	announce_settings(soft, ring);
	soft->source.counters.rings++;
	soft->source.counters.ring_bytes += ring->charge;
	soft->rings.items[soft->rings.count++] = TAKE(ring);
	return memfd;
}

struct soft_ring *soft_ring_find(const struct soft_process *process, pid_t tid)
{
	VEC_FOREACH(ring, &process->soft->rings)
		if ((*ring)->process == process && (*ring)->tid == tid)
			return *ring;
	return NULL;
}

static uint64_t claimed_head(const struct soft_ring *ring)
{
	return __atomic_load_n(&ptbuf_ring_control_page(ring->memory)->aux_head, __ATOMIC_RELAXED);
}

static void forget_first_pause(struct soft_ring *ring)
{
	memmove(ring->pauses, ring->pauses + 1, --ring->pause_count * sizeof(*ring->pauses));
}

void soft_ring_note_pause(struct soft_ring *ring, uint64_t time)
{
	if (ring->pause_count == SOFT_MAX_PAUSES)
		forget_first_pause(ring);
	ring->pauses[ring->pause_count++] = (struct soft_pause){ claimed_head(ring), time };
}

void soft_ring_end(struct soft_ring *ring)
{
	/* Pages that were never written take no memory. */
	uint64_t head = claimed_head(ring);
	uint64_t used = ALIGN_UP(MIN(head, ring->charge), SOFT_PAGE_SIZE);
	ring->process->soft->source.counters.ring_bytes -= ring->charge - used;
	ring->charge = used;
	ring->process = NULL;
}

static void report_loss(const struct soft *soft, const struct soft_ring *ring, enum trace_loss_cause cause,
			struct soft_pause where)
{
	sink_loss(soft->session, &(struct trace_record_loss){
					 .ring = ring->index,
					 .tid = ring->tid,
					 .cpu = -1,
					 .cause = cause,
					 .position = where.position,
					 .time = where.time,
				 });
}

static bool hand_over(const struct soft *soft, const struct soft_ring *ring, const struct ptbuf_view *view, size_t size)
{
	size_t first_size = MIN(size, view->parts[0].iov_len);
	return !size || sink_trace(soft->session, &(struct trace_piece){
							  .ring = ring->index,
							  .tid = ring->tid,
							  .cpu = -1,
							  .position = view->position,
							  .reference_tsc = __rdtsc(),
							  .parts = { { view->parts[0].iov_base, first_size },
								     { view->parts[1].iov_base, size - first_size } },
						  });
}

static bool drain_ring(const struct soft *soft, struct soft_ring *ring)
{
	for (;;) {
		struct ptbuf_view view;
		struct ptbuf_error error;
		if (ptbuf_ring_peek(ring->memory, &view, &error) < 0) {
			/* Nothing more that it writes there can be believed. */
			if (ring->process) {
				sink_untraced(soft->session, ring->pid, ring->process->name, error.message);
				soft_disconnect(ring->process);
				soft_ring_end(ring);
			}
			return true;
		}
		size_t size = ring->pause_count ? MIN(view.size, ring->pauses[0].position - view.position) : view.size;
		if (!hand_over(soft, ring, &view, size))
			return false;
		ptbuf_ring_consume(ring->memory, size);
		if (!ring->pause_count)
			return true;
		report_loss(soft, ring, TRACE_LOSS_TRACING_OFF,
			    (struct soft_pause){ view.position + size, ring->pauses[0].time });
		forget_first_pause(ring);
	}
}

bool soft_rings_drain(struct soft *soft)
{
	if (soft->settings.overwrite)
		return true;
	for (size_t i = 0; i < soft->rings.count;) {
		if (!drain_ring(soft, soft->rings.items[i]))
			return false;
		if (soft->rings.items[i]->process)
			i++;
		else
			remove_ring(soft, i);
	}
	sink_round(soft->session);
	return true;
}

int soft_rings_snapshot(struct source *source, const struct source_snapshot *which, struct ptbuf_error *error)
{
	struct soft *soft = (struct soft *)source;
	AUTO(freep) void *buffer = malloc(soft->ring_bytes);
	if (!buffer)
		return FAIL_NO_MEMORY(error);
	VEC_FOREACH(slot, &soft->rings) {
		const struct soft_ring *ring = *slot;
		if (which->pid && ring->pid != which->pid)
			continue;
		struct ptbuf_snapshot copy;
		ptbuf_ring_snapshot(ring->memory, buffer, &copy);
		if (copy.wrapped)
			report_loss(soft, ring, TRACE_LOSS_OVERWRITTEN, (struct soft_pause){ copy.position, 0 });
		for (size_t i = 0; i < ring->pause_count; i++)
			if (ring->pauses[i].position - copy.position <= copy.size)
				report_loss(soft, ring, TRACE_LOSS_TRACING_OFF, ring->pauses[i]);
		hand_over(soft, ring,
			  &(struct ptbuf_view){ .position = copy.position, .parts = { { buffer, copy.size } } },
			  copy.size);
	}
	return 0;
}

void soft_rings_free(struct soft *soft)
{
	while (soft->rings.count)
		remove_ring(soft, soft->rings.count - 1);
	VEC_FREE(&soft->rings);
}
