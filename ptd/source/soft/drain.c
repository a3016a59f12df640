/* SPDX-License-Identifier: MIT */
/* Reads the rings, and packs their loose packets for the session. The process may change any of it at any time. */
#include <string.h>
#include <x86intrin.h>

#include "base/error.h"
#include "ptd/source/soft/soft.h"

enum {
	SLICE_BYTES = 64 * KIB,  /* of loose packets, which stay in the processor's cache while they are packed */
	PIECE_BYTES = 512 * KIB, /* of packed ones, to hand over at once */
};

/* The end of a thread's trace, which is still in its buffer. */
struct ring_tail {
	uint64_t head; /* where in the ring it belongs */
	size_t size;
	uint8_t bytes[SOFT_MAX_BUFFER];
};

struct soft_scratch {
	struct ring_tail tail;
	uint8_t slice[SLICE_BYTES];
	uint8_t packed[PIECE_BYTES + SOFT_PACKED_LIMIT(SOFT_MAX_BUFFER)];
};

int soft_drain_prepare(struct soft *soft, struct ptbuf_error *error)
{
	soft->scratch = malloc(sizeof(*soft->scratch));
	return soft->scratch ? 0 : FAIL_NO_MEMORY(error);
}

struct soft_packer soft_new_packer(const struct soft *soft)
{
	struct soft_packer packer = soft_packer_new(&soft->settings);
	packer.fast_loop = soft_pack_fastest_loop();
	return packer;
}

/* A thread writes its buffer from front to back, so all that lies well before its last byte is final. */
static void read_tail(const struct soft_ring *ring, struct ring_tail *tail)
{
	const struct soft_ring_page *page = soft_ring_page(ring);
	const uint8_t *buffer = (const uint8_t *)page + SOFT_PAGE_SIZE;
	size_t buffer_size = soft_buffer_size(ptbuf_ring_aux_bytes(ring->memory));
	tail->size = 0;
	tail->head = __atomic_load_n(&page->buffer_head, __ATOMIC_ACQUIRE);
	uint32_t start = __atomic_load_n(&page->buffer_start, __ATOMIC_ACQUIRE);
	if (tail->head != soft_ring_head(ring) || start > buffer_size)
		return;

	if (__atomic_load_n(&page->in_kernel, __ATOMIC_ACQUIRE)) {
		tail->bytes[tail->size++] = LOOSE_TIP_PGD_NO_IP;
	} else {
		/* No packet has this many zeroes in a row. Looking no further keeps unused pages out of memory. */
		size_t end = start;
		for (size_t at = start; at < buffer_size && at < end + SOFT_UNSETTLED_BYTES; at++)
			end = buffer[at] ? at + 1 : end;
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		tail->size = end - start - MIN(end - start, SOFT_UNSETTLED_BYTES);
		memcpy(tail->bytes, buffer + start, tail->size);
	}
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	if (page->buffer_head != tail->head || page->buffer_start != start || soft_ring_head(ring) != tail->head)
		tail->size = 0;
}

static void report_loss(const struct soft *soft, const struct soft_ring *ring, enum trace_loss_cause cause,
			uint64_t position, uint64_t time)
{
	sink_loss(soft->sink, &(struct trace_record_loss){ .ring = ring->index,
							   .tid = ring->tid,
							   .cpu = -1,
							   .cause = cause,
							   .position = position,
							   .time = time });
}

static bool hand_over(const struct soft *soft, const struct soft_ring *ring, uint64_t position, uint8_t *bytes,
		      size_t size)
{
	return !size || sink_trace(soft->sink, &(struct trace_piece){ .ring = ring->index,
								      .tid = ring->tid,
								      .cpu = -1,
								      .position = position,
								      .reference_tsc = __rdtsc(),
								      .parts = { { bytes, size } } });
}

static void copy_from_view(const struct ptbuf_view *view, size_t offset, size_t size, uint8_t *to)
{
	size_t split = view->parts[0].iov_len, first = offset < split ? MIN(size, split - offset) : 0;
	if (first)
		memcpy(to, (const uint8_t *)view->parts[0].iov_base + offset, first);
	if (size > first)
		memcpy(to + first, (const uint8_t *)view->parts[1].iov_base + (offset + first - split), size - first);
}

/* Returns how much of the first `size` bytes it has packed to *out. That is 0 only for bytes that are no packets. */
static size_t pack_piece(struct soft_scratch *scratch, struct soft_packer *packer, const struct ptbuf_view *view,
			 size_t size, uint8_t **out)
{
	size_t done = 0;
	for (size_t taken = 1; taken && done < size && *out < scratch->packed + PIECE_BYTES; done += taken) {
		size_t slice = MIN(size - done, SLICE_BYTES);
		copy_from_view(view, done, slice, scratch->slice);
		taken = soft_pack(packer, scratch->slice, slice, out);
	}
	soft_pack_flush(packer, out);
	return done;
}

/* False, with nothing changed, when the session cannot take it yet. */
static bool hand_over_packed(struct soft *soft, struct soft_ring *ring, const struct soft_packer *packer, uint8_t *end)
{
	size_t size = end - soft->scratch->packed;
	if (!hand_over(soft, ring, ring->packed_size, soft->scratch->packed, size))
		return false;
	ring->packer = *packer;
	ring->packed_size += size;
	return true;
}

/* Nothing more that the process writes there can be believed. */
static bool give_up(struct soft *soft, struct soft_ring *ring)
{
	if (ring->process) {
		sink_untraced(soft->sink, ring->pid, ring->process->name, "it has overwritten its ring");
		soft_disconnect(ring->process);
		soft_ring_end(ring);
	}
	report_loss(soft, ring, TRACE_LOSS_PARTIAL, ring->packed_size, soft_now(&soft->source));
	return true;
}

static bool drain_ring(struct soft *soft, struct soft_ring *ring)
{
	struct soft_scratch *scratch = soft->scratch;
	struct ptbuf_view view;
	if (!ring->process)
		read_tail(ring, &scratch->tail);
	/* No further than it has come now, so that a busy thread does not keep the others waiting. */
	for (uint64_t end = soft_ring_head(ring);;) {
		if (ptbuf_ring_peek(ring->memory, &view, NULL) < 0)
			return give_up(soft, ring);
		if (ring->pause_count && ring->pauses[0].position - view.position - 1 >= view.size) {
			report_loss(soft, ring, TRACE_LOSS_TRACING_OFF, ring->packed_size, ring->pauses[0].time);
			soft_ring_forget_pause(ring);
			continue;
		}
		if (ring->forgotten_pause - view.position - 1 < view.size) {
			report_loss(soft, ring, TRACE_LOSS_TRACING_OFF, ring->packed_size, ring->pauses[0].time);
			ptbuf_ring_consume(ring->memory, ring->forgotten_pause - view.position);
			end = MAX(end, ring->forgotten_pause);
			continue;
		}
		size_t size = MIN(view.size, (ring->pause_count ? ring->pauses[0].position : end) - view.position);
		if (!size)
			break;
		struct soft_packer packer = ring->packer;
		uint8_t *out = scratch->packed;
		size = pack_piece(scratch, &packer, &view, size, &out);
		if (!size)
			return give_up(soft, ring);
		if (!hand_over_packed(soft, ring, &packer, out))
			return false;
		ptbuf_ring_consume(ring->memory, size);
	}
	if (ring->process || scratch->tail.head != view.position)
		return true;
	struct soft_packer packer = ring->packer;
	uint8_t *out = scratch->packed;
	soft_pack(&packer, scratch->tail.bytes, scratch->tail.size, &out);
	soft_pack_flush(&packer, &out);
	return hand_over_packed(soft, ring, &packer, out);
}

bool soft_rings_drain(struct soft *soft)
{
	if (soft->settings.overwrite)
		return true;
	for (size_t i = 0; i < soft->rings.count;) {
		struct soft_ring *ring = soft->rings.items[i];
		if (!drain_ring(soft, ring))
			return false;
		if (ring->process)
			i++;
		else
			soft_ring_remove(soft, i);
	}
	sink_round(soft->sink);
	return true;
}

/* Stops at anything that is no packet. */
static bool pack_onto(byte_list *packed, struct soft_packer *packer, const uint8_t *loose, size_t size)
{
	for (size_t done = 0, taken = 1; taken && done < size; done += taken) {
		size_t slice = MIN(size - done, SLICE_BYTES);
		if (!VEC_RESERVE(packed, SOFT_PACKED_LIMIT(slice)))
			return false;
		uint8_t *out = packed->items + packed->count;
		taken = soft_pack(packer, loose + done, slice, &out);
		if (!taken || done + taken == size)
			soft_pack_flush(packer, &out);
		packed->count = out - packed->items;
	}
	return true;
}

/* How many of a copy's first bytes are of no use: overwritten meanwhile, before a pause that was forgotten, or before
 * the first PSB after that. */
static size_t unusable_start(const struct soft_ring *ring, const struct ptbuf_snapshot *copy, const uint8_t *bytes)
{
	static const char psb[] = "\2\202\2\202\2\202\2\202\2\202\2\202\2\202\2\202\31";
	uint64_t size = ptbuf_ring_aux_bytes(ring->memory);
	uint64_t written = __atomic_load_n(&soft_ring_page(ring)->write_end, __ATOMIC_ACQUIRE) - copy->position;
	size_t torn = MIN(written - MIN(written, size), copy->size);
	if (ring->forgotten_pause > copy->position)
		torn = MAX(torn, MIN(ring->forgotten_pause - copy->position, copy->size));
	if (!torn && !copy->position)
		return 0;
	/* A TSC follows in the loose form only. It tells a PSB from the same two bytes at the end of an address. */
	size_t pattern = LOOSE_PSB_SIZE + !ring->is_packed;
	const uint8_t *found = memmem(bytes + torn, copy->size - torn, psb, pattern);
	return found ? (size_t)(found - bytes) : copy->size;
}

static bool snapshot_ring(struct soft *soft, const struct soft_ring *ring, uint8_t *bytes, byte_list *packed)
{
	struct ring_tail *tail = &soft->scratch->tail;
	struct soft_packer packer = soft_new_packer(soft);
	struct ptbuf_snapshot copy;
	read_tail(ring, tail);
	ptbuf_ring_snapshot(ring->memory, bytes, &copy);
	size_t done = unusable_start(ring, &copy, bytes);
	uint64_t position = copy.position + done;
	if (position)
		report_loss(soft, ring, TRACE_LOSS_OVERWRITTEN, position, 0);

	packed->count = 0;
	for (size_t i = 0; i <= ring->pause_count; i++) {
		uint64_t end = i < ring->pause_count ? ring->pauses[i].position - copy.position : copy.size;
		if (end < done || end > copy.size)
			continue;
		if (!(ring->is_packed ? bytes_append(packed, bytes + done, end - done)
				      : pack_onto(packed, &packer, bytes + done, end - done)))
			return false;
		done = end;
		if (i < ring->pause_count)
			report_loss(soft, ring, TRACE_LOSS_TRACING_OFF, position + packed->count, ring->pauses[i].time);
	}
	if (tail->head == copy.position + copy.size && !pack_onto(packed, &packer, tail->bytes, tail->size))
		return false;
	hand_over(soft, ring, position, packed->items, packed->count);
	return true;
}

int soft_rings_snapshot(struct source *source, const struct source_snapshot *which, struct ptbuf_error *error)
{
	struct soft *soft = (struct soft *)source;
	AUTO(freep) uint8_t *bytes = malloc(soft->ring_bytes);
	byte_list packed = {};
	bool has_memory = bytes;
	VEC_FOREACH(ring, &soft->rings)
		if (has_memory && (!which->pid || (*ring)->pid == which->pid))
			has_memory = snapshot_ring(soft, *ring, bytes, &packed);
	VEC_FREE(&packed);
	return has_memory ? 0 : FAIL_NO_MEMORY(error);
}
