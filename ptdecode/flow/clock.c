/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/clock.h"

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

static void set_anchor(struct clock *clock, uint64_t tsc)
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
	clock->last_mtc = crystal >> period;
	clock->ticks_into_period = crystal & ((1U << period) - 1);
	/* With a long period, an MTC has higher bits of the crystal clock than a TMA does. */
	clock->mtc_mask = (1U << MIN(MTC_BITS, TMA_CRYSTAL_BITS - period)) - 1;
}

static void feed_mtc(struct clock *clock, uint32_t mtc)
{
	const struct trace_pt_setup *setup = clock->setup;
	if (!clock->crystal_tsc || !setup->tsc_ctc_denominator)
		return;

	uint64_t ticks = (uint64_t)((mtc - clock->last_mtc) & clock->mtc_mask) << setup->mtc_period % TMA_CRYSTAL_BITS;
	if (ticks < clock->ticks_into_period)
		return;
	clock->crystal_ticks += ticks - clock->ticks_into_period;
	clock->ticks_into_period = 0;
	clock->last_mtc = mtc;
	clock->mtc_mask = (1U << MTC_BITS) - 1;
	set_anchor(clock,
		   clock->crystal_tsc + clock->crystal_ticks * setup->tsc_ctc_numerator / setup->tsc_ctc_denominator);
}

static uint64_t tsc_after_cycles(const struct clock *clock)
{
	if (!clock->anchor_tsc || !clock->core_ratio)
		return clock->anchor_tsc;
	return clock->anchor_tsc + clock->cycles * clock->setup->max_nonturbo_ratio / clock->core_ratio;
}

bool clock_feed(struct clock *clock, const struct packet *packet)
{
	switch (packet->type) {
	case PACKET_TSC:
		set_anchor(clock, complete_tsc(clock->reference_tsc, packet->value));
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
		if (clock->fine) {
			clock->cycles += packet->value;
			clock->tsc = MAX(clock->tsc, tsc_after_cycles(clock));
		}
		return true;
	case PACKET_CBR:
		set_anchor(clock, tsc_after_cycles(clock));
		clock->core_ratio = (uint8_t)packet->value;
		return true;
	default:
		return false;
	}
}

uint64_t clock_now(const struct clock *clock)
{
	const struct trace_pt_setup *setup = clock->setup;
	if (!setup->has_time || !clock->tsc)
		return 0;
	return setup->time_zero +
	       (uint64_t)((unsigned __int128)clock->tsc * setup->time_mult >> setup->time_shift % 64);
}
