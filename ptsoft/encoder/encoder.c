/* SPDX-License-Identifier: MIT */
#include "ptsoft/encoder/encoder.h"

#include <string.h>

#define NO_BUFFER UINT64_MAX

enum {
	MODE_EXEC_64_BIT = 1,
	MIN_PSB_BYTES = 2048,
	MIN_PSBS_PER_RING = 8, /* a snapshot is of no use before its first */
	LOOSE_PER_PACKED = 2,  /* bytes, roughly */
	MIN_ROOM = 32,         /* for the next few packets of translated code, so that it always gets on */
	PACKED_AT_ONCE = 1024,
};

static bool is_timed(const struct encoder *encoder)
{
	return encoder->settings->mtc | encoder->settings->cyc;
}

uint64_t encoder_position(const struct encoder *encoder)
{
	return encoder->size + (encoder->cursor - encoder->start);
}

/* Tells ptd where in the buffer the ring's trace goes on. */
static void describe_buffer(struct encoder *encoder)
{
	struct soft_ring_page *page = encoder->ring.page;
	if (!page)
		return;
	page->buffer_start = encoder->start - encoder->ring.buffer;
	__atomic_store_n(&page->buffer_head, encoder->muted ? NO_BUFFER : encoder->ring.head, __ATOMIC_RELEASE);
}

static void pack_into_ring(struct encoder *encoder)
{
	uint8_t packed[SOFT_PACKED_LIMIT(PACKED_AT_ONCE)];
	for (const uint8_t *next = encoder->start; next < encoder->cursor;) {
		uint8_t *end = packed;
		size_t taken = soft_pack(&encoder->packer, next, MIN(encoder->cursor - next, PACKED_AT_ONCE), &end);
		next += taken;
		if (next == encoder->cursor)
			soft_pack_flush(&encoder->packer, &end);
		ring_append(&encoder->ring, packed, end - packed, true);
		/* Only a stray write of the program's can put anything else than packets there. */
		if (!taken)
			return;
	}
}

void encoder_publish(struct encoder *encoder)
{
	struct thread_ring *ring = &encoder->ring;
	if (encoder->cursor == encoder->start)
		return;
	if (ring->page && !encoder->muted) {
		if (soft_ring_is_packed(encoder->settings, ring->size))
			pack_into_ring(encoder);
		else
			ring_append(ring, encoder->start, encoder->cursor - encoder->start,
				    encoder->settings->overwrite);
		ring_publish(ring, encoder->settings->overwrite);
	}
	encoder->size += encoder->cursor - encoder->start;
	encoder->start = encoder->cursor;
	describe_buffer(encoder);
}

/* Starts again with a zeroed buffer, at the distance from its end at which something is next due. */
static void rewind_buffer(struct encoder *encoder)
{
	struct thread_ring *ring = &encoder->ring;
	encoder_publish(encoder);
	uint64_t due = encoder->psb_due;
	if (encoder->settings->interrupt_bytes)
		due = MIN(due, encoder->interrupt_due);
	size_t room = MIN(due - MIN(due, encoder->size) + MIN_ROOM, (size_t)(ring->buffer_end - ring->buffer));
	uint8_t *start = ring->buffer_end - room;

	if (ring->page)
		__atomic_store_n(&ring->page->buffer_head, NO_BUFFER, __ATOMIC_SEQ_CST);
	/* Past the cursor it is still zero. */
	if (encoder->cursor > start)
		memset(start, 0, encoder->cursor - start);
	encoder->cursor = encoder->start = start;
	describe_buffer(encoder);
}

static void put(struct encoder *encoder, uint64_t packet, size_t size)
{
	if (encoder->ring.buffer_end - encoder->cursor < (ptrdiff_t)sizeof(packet))
		rewind_buffer(encoder);
	if (size < sizeof(packet))
		packet %= 1ULL << size * 8;
	__builtin_memcpy(encoder->cursor, &packet, sizeof(packet));
	encoder->cursor += size;
}

static void put_ip(struct encoder *encoder, enum loose_opcode opcode, uint64_t ip)
{
	put(encoder, opcode | ip << 8, LOOSE_IP_PACKET_SIZE);
}

static void put_time(struct encoder *encoder)
{
	if (is_timed(encoder))
		put(encoder, LOOSE_TIME | read_tsc() << 8, LOOSE_IP_PACKET_SIZE);
}

static void put_tsc(struct encoder *encoder)
{
	/* First 0, so that a thread which announces code meanwhile does not take this one to be later. */
	__atomic_store_n(&encoder->clock, 0, __ATOMIC_RELAXED);
	/* The TSCs of two CPUs may be a little apart. */
	uint64_t tsc = read_tsc();
	encoder->last_tsc = MAX(tsc, encoder->last_tsc);
	__atomic_store_n(&encoder->clock, encoder->last_tsc, __ATOMIC_RELAXED);
	put(encoder, LOOSE_TSC | encoder->last_tsc << 8, 8);
}

static uint64_t psb_period(const struct encoder *encoder)
{
	const struct soft_settings *settings = encoder->settings;
	uint64_t period = (uint64_t)MIN_PSB_BYTES * LOOSE_PER_PACKED << settings->psb_period;
	uint64_t history =
		encoder->ring.size * (soft_ring_is_packed(settings, encoder->ring.size) ? LOOSE_PER_PACKED : 1);
	if (!encoder->ring.page || encoder->muted)
		return SOFT_MAX_BUFFER;
	return settings->overwrite ? MIN(period, history / MIN_PSBS_PER_RING) : period;
}

static void put_psb(struct encoder *encoder, uint64_t ip)
{
	encoder->psb_due = encoder_position(encoder) + psb_period(encoder);
	rewind_buffer(encoder);
	/* The ring may be published between any two calls of put(), but the halves of a PSB belong together. */
	for (int i = 0; i < LOOSE_PSB_SIZE / 2; i++, encoder->cursor += 2)
		__builtin_memcpy(encoder->cursor, &(uint16_t){ LOOSE_PSB }, 2);
	put_tsc(encoder);
	put(encoder, LOOSE_CBR | encoder->settings->core_bus_ratio << 16, 4);
	put(encoder, LOOSE_MODE | MODE_EXEC_64_BIT << 8, 2);
	if (encoder->enabled)
		put_ip(encoder, LOOSE_FUP, ip);
	put(encoder, LOOSE_PSBEND, 2);
	encoder_forget_returns(encoder);
}

/* As hardware shows an interrupt that returns to the same thread: no TSC, and the return stack stays. */
static void put_made_up_interrupt(struct encoder *encoder, uint64_t ip)
{
	put_time(encoder);
	put_ip(encoder, LOOSE_FUP, ip);
	put(encoder, LOOSE_TIP_PGD_NO_IP, 1);
	put_time(encoder);
	put_ip(encoder, LOOSE_TIP_PGE, ip);
}

bool encoder_open(struct encoder *encoder, struct link *link, const struct soft_settings *settings, uint8_t *area_end)
{
	*encoder = (struct encoder){
		.clock = UINT64_MAX,
		.no_return = encoder->no_return,
		.settings = settings,
		.packer = soft_packer_new(settings),
	};
	bool has_buffer = ring_open(&encoder->ring, link, area_end);
	encoder->cursor = encoder->start = encoder->ring.buffer;
	rewind_buffer(encoder);
	encoder_forget_returns(encoder);
	return has_buffer;
}

void encoder_settle(struct encoder *encoder, uint8_t tnt)
{
	if (encoder->ring.buffer_end - encoder->cursor >= SOFT_UNSETTLED_BYTES)
		__builtin_memset(encoder->cursor, 0, SOFT_UNSETTLED_BYTES);
	else
		memset(encoder->cursor, 0, encoder->ring.buffer_end - encoder->cursor);
	if (tnt != NO_BRANCHES && encoder->enabled)
		put(encoder, tnt << 1, 1);
}

void encoder_checkpoint(struct encoder *encoder, uint64_t ip)
{
	uint64_t position = encoder_position(encoder);
	uint64_t mean = (uint64_t)encoder->settings->interrupt_bytes * LOOSE_PER_PACKED;
	if (mean && position >= encoder->interrupt_due) {
		if (encoder->enabled)
			put_made_up_interrupt(encoder, ip);
		encoder->random = encoder->random * 1103515245 + 12345;
		encoder->interrupt_due = encoder_position(encoder) + mean / 2 + (encoder->random >> 8) % mean;
	}
	if (encoder->enabled && position >= encoder->psb_due)
		put_psb(encoder, ip);
	if (encoder->ring.buffer_end - encoder->cursor < MIN_ROOM)
		rewind_buffer(encoder);
}

void encoder_mute(struct encoder *encoder, bool muted)
{
	encoder_publish(encoder);
	if (muted && !encoder->stopped)
		link_request(encoder->ring.link,
			     &(struct link_request){ .message = { .kind = SOFT_PAUSED, .tid = encoder->ring.tid } });
	encoder->muted = muted;
	describe_buffer(encoder);
	encoder_request_psb(encoder);
}

void encoder_request_psb(struct encoder *encoder)
{
	encoder->psb_due = 0;
}

void encoder_enable(struct encoder *encoder, uint64_t ip)
{
	if (encoder->enabled)
		return;
	/* The TSC orders this stretch among those of other threads, and after any change of the code. */
	if (encoder_position(encoder) >= encoder->psb_due)
		put_psb(encoder, ip);
	else
		put_tsc(encoder);
	put_ip(encoder, LOOSE_TIP_PGE, ip);
	encoder->enabled = true;
}

static void set_disabled(struct encoder *encoder)
{
	encoder->enabled = false;
	__atomic_store_n(&encoder->clock, UINT64_MAX, __ATOMIC_RELAXED);
}

void encoder_interrupt(struct encoder *encoder, uint64_t next_ip)
{
	if (encoder->enabled) {
		put_time(encoder);
		put_ip(encoder, LOOSE_FUP, next_ip);
		put(encoder, LOOSE_TIP_PGD_NO_IP, 1);
		set_disabled(encoder);
	}
	encoder_publish(encoder);
}

void encoder_branch_out_of_range(struct encoder *encoder, uint64_t target)
{
	if (!encoder->enabled)
		return;
	put_time(encoder);
	put_ip(encoder, LOOSE_TIP_PGD, target);
	set_disabled(encoder);
	encoder_publish(encoder);
}

void encoder_stop(struct encoder *encoder, uint64_t next_ip)
{
	if (encoder->stopped)
		return;
	encoder_interrupt(encoder, next_ip);
	if (encoder->psb_due)
		put(encoder, LOOSE_TRACE_STOP, 2);
	encoder->stopped = true;
	encoder_mute(encoder, true);
}

void encoder_indirect_branch(struct encoder *encoder, uint64_t target)
{
	if (encoder->enabled)
		put_ip(encoder, LOOSE_TIP, target);
}

void encoder_enter_kernel(struct encoder *encoder)
{
	if (encoder->enabled)
		put_time(encoder);
	encoder_publish(encoder);
	if (encoder->enabled && encoder->ring.page)
		__atomic_store_n(&encoder->ring.page->in_kernel, true, __ATOMIC_RELEASE);
	__atomic_store_n(&encoder->clock, UINT64_MAX, __ATOMIC_RELAXED);
}

void encoder_leave_kernel(struct encoder *encoder, bool entered)
{
	if (!encoder->enabled)
		return;
	if (encoder->ring.page)
		__atomic_store_n(&encoder->ring.page->in_kernel, false, __ATOMIC_RELAXED);
	if (entered) {
		put(encoder, LOOSE_TIP_PGD_NO_IP, 1);
		set_disabled(encoder);
	} else {
		__atomic_store_n(&encoder->clock, encoder->last_tsc, __ATOMIC_RELAXED);
	}
}

void encoder_push_return(struct encoder *encoder, uint64_t landing)
{
	encoder->return_top += RETURN_TOP_STEP;
	encoder->returns[encoder->return_top / RETURN_TOP_STEP] = landing;
}

/*
 * A return that finds `no_return` comes here again, so marking the top is enough. After such a return perf pops its
 * stack and libipt does not, but they agree on the calls made from then on.
 */
void encoder_forget_returns(struct encoder *encoder)
{
	encoder->returns[encoder->return_top / RETURN_TOP_STEP] = encoder->no_return;
}
