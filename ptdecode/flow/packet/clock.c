/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/packet/clock.h"

#include "base/macro.h"

enum {
	TSC_PACKET_BITS = 56,
	TMA_CRYSTAL_BITS = 16,
	MTC_BITS = 8,
};

/* The value nearest to the reference that has the packet's low bits. */
static uint64_t complete_tsc(uint64_t reference, uint64_t low_bits)
{
	const int unknown_bits = 64 - TSC_PACKET_BITS;
	if (reference >> TSC_PACKET_BITS == 0)
		return low_bits;
	return reference + (uint64_t)((int64_t)((low_bits - reference) << unknown_bits) >> unknown_bits);
}

/* Most dividends are small, and a 32-bit division takes a fraction of the time on many processors. */
static inline uint64_t divide(uint64_t dividend, uint32_t divisor)
{
	return LIKELY(dividend <= UINT32_MAX) ? (uint32_t)dividend / divisor : dividend / divisor;
}

static inline void set_anchor(struct clock *clock, uint64_t tsc)
{
	clock->anchor_tsc = tsc;
	clock->cycles = 0;
	clock->tsc = MAX(clock->tsc, tsc);
}

static void feed_tma(struct clock *clock, uint32_t crystal, uint32_t fast_counter)
{
	unsigned period = clock->setup->mtc_period % TMA_CRYSTAL_BITS;
	clock->crystal_tsc = clock->anchor_tsc > fast_counter ? clock->anchor_tsc - fast_counter : 0;
	clock->crystal_ticks = 0;
	clock->has_mtc = false;
	clock->last_mtc = crystal >> period;
	clock->ticks_into_period = crystal & ((1U << period) - 1);
	/* With a long period, an MTC has higher bits of the crystal clock than a TMA does. */
	clock->mtc_mask = (1U << MIN(MTC_BITS, TMA_CRYSTAL_BITS - period)) - 1;
}

static inline void feed_mtc(struct clock *clock, uint32_t mtc)
{
	const struct trace_pt_setup *setup = clock->setup;
	if (!clock->crystal_tsc || !setup->tsc_ctc_denominator)
		return;

	/* No period is reported twice, so the same count again is a whole turn later. But a TMA may overtake an MTC. */
	uint64_t periods = (mtc - clock->last_mtc) & clock->mtc_mask;
	if (!periods && !clock->has_mtc)
		return;
	uint64_t ticks = (periods ?: 1U << MTC_BITS) << setup->mtc_period % TMA_CRYSTAL_BITS;
	clock->has_mtc = true;
	clock->crystal_ticks += ticks - clock->ticks_into_period;
	clock->ticks_into_period = 0;
	clock->last_mtc = mtc;
	clock->mtc_mask = (1U << MTC_BITS) - 1;
	set_anchor(clock, clock->crystal_tsc +
				  divide(clock->crystal_ticks * setup->tsc_ctc_numerator, setup->tsc_ctc_denominator));
}

static inline uint64_t tsc_after_cycles(const struct clock *clock)
{
	if (!clock->anchor_tsc || !clock->core_ratio)
		return clock->anchor_tsc;
	return clock->anchor_tsc + divide(clock->cycles * clock->setup->max_nonturbo_ratio, clock->core_ratio);
}

static inline void feed_cyc(struct clock *clock, uint64_t cycles)
{
	clock->cycles += cycles;
	clock->tsc = MAX(clock->tsc, tsc_after_cycles(clock));
}

bool clock_feed(struct clock *clock, const struct packet *packet)
{
	switch (packet->type) {
	case PACKET_TSC:
		set_anchor(clock, complete_tsc(clock->reference_tsc, packet->value));
		clock->coarse_tsc = MAX(clock->coarse_tsc, clock->anchor_tsc);
		clock->crystal_tsc = 0;
		return true;
	case PACKET_TMA:
		feed_tma(clock, (uint32_t)packet->value, packet->extra);
		return true;
	case PACKET_MTC:
		if (clock->fine)
			feed_mtc(clock, (uint32_t)packet->value);
		return true;
	case PACKET_CYC:
		if (clock->fine)
			feed_cyc(clock, packet->value);
		return true;
	case PACKET_CBR:
		set_anchor(clock, tsc_after_cycles(clock));
		clock->core_ratio = (uint8_t)packet->value;
		return true;
	default:
		return false;
	}
}

static inline uint64_t now(const struct clock *clock)
{
	const struct trace_pt_setup *setup = clock->setup;
	if (!setup->has_time || !clock->tsc)
		return 0;
	return setup->time_zero + clock->time_offset +
	       (uint64_t)((unsigned __int128)clock->tsc * setup->time_mult >> setup->time_shift % 64);
}

uint64_t clock_coarse_now(const struct clock *clock)
{
	return now(
		&(struct clock){ .setup = clock->setup, .time_offset = clock->time_offset, .tsc = clock->coarse_tsc });
}

uint64_t clock_now(const struct clock *clock)
{
	return now(clock);
}

__attribute__((flatten)) void clock_feed_fine(struct clock *clock, const struct fine_timing *packets, size_t count,
					      struct time_mark *marks, uint64_t latest)
{
	/* Copies, which the stores to `marks` cannot change. */
	const struct trace_pt_setup setup = *clock->setup;
	struct clock copy = *clock;
	copy.setup = &setup;

	for (size_t i = 0; i < count; i++) {
		unsigned first = packets[i].bytes[0], second = packets[i].bytes[1];
		if (first == OPCODE_MTC)
			feed_mtc(&copy, second);
		else
			feed_cyc(&copy, first >> 3 | (second >> 1 << 5 & -(first >> 2 & 1)));
		if (marks)
			marks[i] = (struct time_mark){ MIN(now(&copy), latest), packets[i].branch };
	}
	copy.setup = clock->setup;
	*clock = copy;
}
