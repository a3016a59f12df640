/* SPDX-License-Identifier: MIT */
/* A ring for each thread, within one limit on memory. */
#include <string.h>

#include "base/error.h"
#include "base/units.h"
#include "ptd/source/soft/soft.h"

#define DEFAULT_RING_BYTES (4 * MIB)
#define DEFAULT_MEMORY_BYTES (64 * MIB)
#define SMALL_RING_BYTES (256 * KIB)
#define MIN_RING_BYTES (16 * KIB)

enum {
	MAX_ENDED_RINGS = 1024,
	MAX_RINGS = 16384,    /* each takes two of the 65,530 mappings that a process may have */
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

void soft_ring_remove(struct soft *soft, size_t position)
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
	/* Only a limit that the user has set keeps a thread from being recorded. */
	return used + MIN_RING_BYTES <= soft->memory_bytes || !soft->request->memory_bytes ? MIN_RING_BYTES : 0;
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
		soft_ring_remove(soft, i);
		ended--;
	}
}

static void announce_settings(const struct soft *soft, const struct soft_ring *ring)
{
	__atomic_store_n(&soft_ring_page(ring)->settings_generation, soft->settings.generation, __ATOMIC_RELAXED);
}

void soft_rings_announce_settings(struct soft *soft)
{
	VEC_FOREACH(ring, &soft->rings)
		announce_settings(soft, *ring);
}

int soft_ring_add(struct soft_process *process, pid_t tid, uint64_t *ret_size, struct ptbuf_error *error)
{
	struct soft *soft = process->soft;
	struct ptbuf_ring_options options = {
		.size = sizeof(options),
		.aux_bytes = next_ring_size(soft),
		.mode = soft->settings.overwrite ? PTBUF_MODE_SNAPSHOT : PTBUF_MODE_FULL,
	};
	options.data_bytes = soft_buffer_size(options.aux_bytes);
	if (!options.aux_bytes)
		return FAIL(error, -ENOMEM, "there was no ring for one of its threads: raise --memory");
	if (soft->settings.overwrite) {
		drop_old_rings(soft, options.aux_bytes);
		if (options.aux_bytes < soft->ring_bytes && !TAKE_AND_SET(soft->has_shrunk_rings, true))
			sink_notice(soft->sink, "further threads get rings of %s or less, to stay within %s",
				    format_size(options.aux_bytes).text, format_size(soft->memory_bytes).text);
	}

	if (soft->rings.count >= MAX_RINGS)
		return FAIL(error, -ENOMEM, "there was no ring for one of its threads: a session has at most %s",
			    format_count(MAX_RINGS).text);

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
	ring->charge = *ret_size = options.aux_bytes;
	ring->is_packed = soft_ring_is_packed(&soft->settings, options.aux_bytes);
	ring->packer = soft_new_packer(soft);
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

void soft_ring_forget_pause(struct soft_ring *ring)
{
	memmove(ring->pauses, ring->pauses + 1, --ring->pause_count * sizeof(*ring->pauses));
}

void soft_ring_note_pause(struct soft_ring *ring, uint64_t time)
{
	if (ring->pause_count == SOFT_MAX_PAUSES) {
		ring->forgotten_pause = ring->pauses[0].position;
		soft_ring_forget_pause(ring);
	}
	ring->pauses[ring->pause_count++] = (struct soft_pause){ soft_ring_head(ring), time };
}

void soft_ring_end(struct soft_ring *ring)
{
	/* Pages that were never written take no memory. */
	uint64_t head = soft_ring_head(ring);
	uint64_t used = ALIGN_UP(MIN(head, ring->charge), SOFT_PAGE_SIZE);
	ring->process->soft->source.counters.ring_bytes -= ring->charge - used;
	ring->charge = used;
	ring->process = NULL;
}

void soft_rings_free(struct soft *soft)
{
	while (soft->rings.count)
		soft_ring_remove(soft, soft->rings.count - 1);
	VEC_FREE(&soft->rings);
	free(soft->scratch);
}
