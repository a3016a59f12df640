// SPDX-License-Identifier: GPL-2.0
/*
 * Turns what user code did into packets. Only user mode is traced, so every entry to the kernel ends in TIP.PGD.
 *
 * An instruction takes microseconds here, and a packet for every tick of the clocks would bury the branches. So MTC
 * packets are dropped, as a CPU may drop them, and TSC bridges any stretch that their 8 bits could not. Without MTC
 * there is a TSC only where a CPU has one: in PSB+, and when tracing is enabled.
 */
#include <linux/bitfield.h>
#include <linux/string.h>

#include "model.h"

enum opcode {
	OP_TIP_PGD = 0x01,
	OP_EXTENDED = 0x02,
	OP_CYC = 0x03,
	OP_TIP = 0x0d,
	OP_TIP_PGE = 0x11,
	OP_TSC = 0x19,
	OP_FUP = 0x1d,
	OP_MTC = 0x59,
	OP_MODE = 0x99,
};

enum extended_opcode {
	EXT_CBR = 0x03,
	EXT_PTW = 0x12,
	EXT_PSBEND = 0x23,
	EXT_TMA = 0x73,
	EXT_PSB = 0x82,
	EXT_TRACE_STOP = 0x83,
	EXT_OVF = 0xf3,
};

enum ip_form {
	IP_LOW_16 = 1 << 5,
	IP_LOW_32 = 2 << 5,
	IP_SIGN_EXTENDED_48 = 3 << 5,
};

#define MODE_EXEC_64 0x01
#define PTW_WIDE BIT(5)
#define PTW_HAS_FUP BIT(7)
#define TNT_FULL BIT(6)
#define PSB_REPEATS 8
#define SHORTEST_PSB_PERIOD 2048
#define MTC_LONGEST_SKIP 128     /* periods */
#define MTC_USUAL_SPACING 256000 /* TSC ticks */
#define MTC_KERNEL_STRIDE 64     /* periods */
#define MTC_KERNEL_MOST 16       /* packets for one stay in the kernel */
#define OVERFLOW_LENGTH 100      /* instructions */

static void put(struct unit *unit, u64 little_endian, size_t size)
{
	if (!personality.feed_only)
		unit_output(unit, &little_endian, size);
}

static void put_extended(struct unit *unit, u8 opcode)
{
	put(unit, OP_EXTENDED | opcode << 8, 2);
}

static void flush_tnt(struct unit *unit)
{
	if (unit->encoder.tnt)
		put(unit, unit->encoder.tnt << 1, 1);
	unit->encoder.tnt = 0;
}

static void put_ip(struct unit *unit, enum opcode opcode, u64 ip)
{
	struct encoder *encoder = &unit->encoder;
	u64 changed = encoder->have_last_ip ? ip ^ encoder->last_ip : U64_MAX;
	enum ip_form form = changed <= U16_MAX ? IP_LOW_16 : changed <= U32_MAX ? IP_LOW_32 : IP_SIGN_EXTENDED_48;

	flush_tnt(unit);
	put(unit, (u8)opcode | form, 1);
	put(unit, ip, 2 * (form >> 5));
	encoder->last_ip = ip;
	encoder->have_last_ip = true;
}

static void put_cyc(struct unit *unit, u64 now)
{
	unsigned int threshold = FIELD_GET(RTIT_CTL_CYC_THRESH, unit->ctl);
	u64 cycles = now - unit->encoder.cyc_time;

	if (!(unit->ctl & RTIT_CTL_CYCLEACC) || cycles < (threshold ? BIT(threshold - 1) : 1))
		return;
	unit->encoder.cyc_time = now;
	flush_tnt(unit);
	put(unit, OP_CYC | (cycles >= BIT(5)) << 2 | cycles << 3, 1);
	for (cycles >>= 5; cycles; cycles >>= 7)
		put(unit, (cycles >= BIT(7)) | cycles << 1, 1);
}

static void put_tsc(struct unit *unit, u64 now)
{
	if (!(unit->ctl & RTIT_CTL_TSC_EN))
		return;
	flush_tnt(unit);
	put_cyc(unit, now);
	put(unit, OP_TSC | now << 8, 8);
	if (unit->ctl & RTIT_CTL_MTC_EN) {
		put_extended(unit, EXT_TMA);
		put(unit, (u16)(now / TSC_PER_CRYSTAL_TICK), 3);
		put(unit, now % TSC_PER_CRYSTAL_TICK, 2);
	}
	unit->encoder.clock_time = unit->encoder.cyc_time = now;
}

static u64 mtc_period(const struct unit *unit)
{
	return (u64)TSC_PER_CRYSTAL_TICK << FIELD_GET(RTIT_CTL_MTC_RANGE, unit->ctl);
}

static void put_mtc(struct unit *unit, u64 now, u64 least_spacing)
{
	struct encoder *encoder = &unit->encoder;
	u64 period = mtc_period(unit);
	u64 edge = now - now % period;

	if (now - encoder->clock_time >= MTC_LONGEST_SKIP * period && (unit->ctl & RTIT_CTL_TSC_EN)) {
		put_tsc(unit, now);
	} else if (edge > encoder->clock_time + least_spacing && edge >= encoder->cyc_time) {
		flush_tnt(unit);
		put_cyc(unit, edge);
		put(unit, OP_MTC | (edge / period) << 8, 2);
		encoder->clock_time = edge;
	}
}

/* Goes before a packet that stands for something happening now. */
static void put_time(struct unit *unit, bool back_from_kernel)
{
	u64 now = rdtsc();

	if (unit->ctl & RTIT_CTL_MTC_EN)
		put_mtc(unit, now, back_from_kernel ? 0 : MTC_USUAL_SPACING);
	put_cyc(unit, now);
}

static void put_clocks(struct unit *unit, u64 now)
{
	put_tsc(unit, now);
	put_extended(unit, EXT_CBR);
	put(unit, CORE_BUS_RATIO, 2);
}

static void put_mode(struct unit *unit)
{
	put(unit, OP_MODE | MODE_EXEC_64 << 8, 2);
	unit->encoder.mode_sent = true;
}

static void forget_compression(struct encoder *encoder)
{
	encoder->have_last_ip = false;
	encoder->return_count = 0;
}

static void put_psb(struct unit *unit, u64 now)
{
	struct encoder *encoder = &unit->encoder;

	flush_tnt(unit);
	unit->until_psb = SHORTEST_PSB_PERIOD << FIELD_GET(RTIT_CTL_PSB_FREQ, unit->ctl);
	for (int i = 0; i < PSB_REPEATS; i++)
		put_extended(unit, EXT_PSB);
	forget_compression(encoder);
	put_clocks(unit, now);
	encoder->mode_sent = false;
	if (encoder->packets_on) {
		put_mode(unit);
		put_ip(unit, OP_FUP, encoder->ip);
	}
	put_extended(unit, EXT_PSBEND);
}

/* The clock's packets go on while those of branches are off. They are written when that time is over. */
static void put_kernel_time(struct unit *unit)
{
	struct encoder *encoder = &unit->encoder;
	u64 now = rdtsc(), stride = mtc_period(unit) * (personality.every_mtc ? 1 : MTC_KERNEL_STRIDE);
	u64 time = encoder->clock_time + stride;

	if (!(unit->ctl & RTIT_CTL_MTC_EN) || personality.feed_only)
		return;
	if (!personality.every_mtc)
		now = min(now, time + MTC_KERNEL_MOST * stride);
	for (; time < now && unit_is_live(unit); time += stride) {
		put_mtc(unit, time, 0);
		if (unit->until_psb == 0)
			put_psb(unit, max(time, encoder->cyc_time));
	}
}

static void put_tnt(struct unit *unit, bool taken)
{
	struct encoder *encoder = &unit->encoder;

	put_time(unit, false);
	encoder->tnt = (encoder->tnt ?: 1) << 1 | taken;
	if (encoder->tnt & TNT_FULL)
		flush_tnt(unit);
}

static void put_tip(struct unit *unit, u64 target)
{
	put_time(unit, false);
	put_ip(unit, OP_TIP, target);
}

static void put_pgd_without_ip(struct unit *unit)
{
	flush_tnt(unit);
	put(unit, OP_TIP_PGD, 1);
	unit->encoder.packets_on = false;
}

static void push_return(struct encoder *encoder, u64 address)
{
	encoder->returns[++encoder->return_top % RETURN_STACK_DEPTH] = address;
	encoder->return_count = min_t(unsigned int, encoder->return_count + 1, RETURN_STACK_DEPTH);
}

/* Every return pops, as perf has it. So the one after a retpoline's, which goes elsewhere, is compressed. */
static bool pop_return(struct encoder *encoder, u64 target)
{
	if (!encoder->return_count)
		return false;
	encoder->return_count--;
	return encoder->returns[encoder->return_top-- % RETURN_STACK_DEPTH] == target;
}

void packets_trace_enabled(struct unit *unit)
{
	u64 now = rdtsc();

	unit->encoder = (struct encoder){ .clock_time = now, .cyc_time = now };
	/* The TSC packet comes some cycles later, and perf counts from it only if a CYC has said how many. */
	if (unit->until_psb == 0 || personality.broadwell)
		put_psb(unit, rdtsc());
	else
		put_clocks(unit, rdtsc());
}

/* Packets stay off from the start of an overflow, and the first instruction to be traced after it ends it. */
static void end_overflow(struct unit *unit)
{
	struct encoder *encoder = &unit->encoder;

	encoder->overflow_left = 0;
	put_extended(unit, EXT_OVF);
	put_psb(unit, rdtsc()); /* as in real traces: it comes before the FUP that resumes */
}

void packets_trace_disabled(struct unit *unit)
{
	if (unit->encoder.overflow_left)
		end_overflow(unit);
	packets_interrupted(unit);
	put_kernel_time(unit);
}

static void start_packets(struct unit *unit, u64 ip)
{
	struct encoder *encoder = &unit->encoder;

	if (encoder->overflow_left) {
		end_overflow(unit);
		put_time(unit, true);
		put_ip(unit, OP_FUP, ip);
	} else {
		put_kernel_time(unit);
		put_time(unit, true);
		if (!encoder->mode_sent)
			put_mode(unit);
		put_ip(unit, OP_TIP_PGE, ip);
	}
	encoder->packets_on = true;
}

void packets_before_instruction(struct unit *unit, u64 ip)
{
	struct encoder *encoder = &unit->encoder;

	if (encoder->overflow_left > 1) {
		encoder->overflow_left--;
		return;
	}
	if (unit_in_range(unit, RANGE_STOP, ip)) {
		packets_interrupted(unit);
		put_extended(unit, EXT_TRACE_STOP);
		unit->status |= RTIT_STATUS_STOPPED;
		return;
	}
	if (unit->until_psb == 0 && !encoder->overflow_left)
		put_psb(unit, rdtsc());
	if (!encoder->packets_on && (unit->ctl & RTIT_CTL_BRANCH_EN) && unit_filter_passes(unit, ip))
		start_packets(unit, ip);
	encoder->ip = ip;
}

static void leave_range(struct unit *unit, const struct branch *branch)
{
	struct encoder *encoder = &unit->encoder;

	put_time(unit, false);
	if (branch->kind == BRANCH_NONE) {
		packets_interrupted(unit);
	} else if (branch->kind == BRANCH_DIRECT_JUMP || branch->kind == BRANCH_DIRECT_CALL) {
		put_pgd_without_ip(unit); /* erratum SKL014 */
	} else {
		put_ip(unit, OP_TIP_PGD, branch->target);
		encoder->packets_on = false;
	}
	encoder->return_count = 0;
}

static void put_branch(struct unit *unit, const struct branch *branch)
{
	struct encoder *encoder = &unit->encoder;

	switch (branch->kind) {
	case BRANCH_CONDITIONAL:
		put_tnt(unit, branch->target != branch->after);
		break;
	case BRANCH_DIRECT_CALL:
		/* A call to the next instruction only reads the IP, and is never returned from. */
		if (branch->target != branch->after)
			push_return(encoder, branch->after);
		break;
	case BRANCH_INDIRECT_CALL:
		push_return(encoder, branch->after);
		put_tip(unit, branch->target);
		break;
	case BRANCH_INDIRECT_JUMP:
		put_tip(unit, branch->target);
		break;
	case BRANCH_RETURN:
		if (pop_return(encoder, branch->target) && !(unit->ctl & RTIT_CTL_DISRETC))
			put_tnt(unit, true);
		else
			put_tip(unit, branch->target);
		break;
	case BRANCH_DIRECT_JUMP:
	case BRANCH_NONE:
		break;
	}
}

void packets_retired(struct unit *unit, const struct branch *branch)
{
	struct encoder *encoder = &unit->encoder;

	if (!encoder->packets_on)
		return;
	encoder->ip = branch->target;
	if (!unit_filter_passes(unit, branch->target) || unit_in_range(unit, RANGE_STOP, branch->target)) {
		leave_range(unit, branch);
		return;
	}
	put_branch(unit, branch);
	if (personality.overflow_every && ++encoder->since_overflow >= personality.overflow_every) {
		flush_tnt(unit);
		encoder->since_overflow = 0;
		encoder->overflow_left = OVERFLOW_LENGTH;
		encoder->packets_on = false;
	}
}

/* The model hears of an interrupt only when it is over, so the packets keep the time of the last branch. */
void packets_interrupted(struct unit *unit)
{
	if (!unit->encoder.packets_on)
		return;
	put_ip(unit, OP_FUP, unit->encoder.ip);
	put_pgd_without_ip(unit);
}

void packets_system_call(struct unit *unit)
{
	if (!unit->encoder.packets_on)
		return;
	put_time(unit, false);
	put_pgd_without_ip(unit);
}

void packets_ptwrite(struct unit *unit, u64 ip, u64 payload, bool wide)
{
	bool with_fup = unit->ctl & RTIT_CTL_FUP_ON_PTW;

	if (!(unit->ctl & RTIT_CTL_PTW_EN) || !unit_filter_passes(unit, ip) || unit->encoder.overflow_left)
		return;
	put_time(unit, false);
	flush_tnt(unit);
	put_extended(unit, EXT_PTW | (wide ? PTW_WIDE : 0) | (with_fup ? PTW_HAS_FUP : 0));
	put(unit, payload, wide ? sizeof(u64) : sizeof(u32));
	if (with_fup)
		put_ip(unit, OP_FUP, ip);
}
