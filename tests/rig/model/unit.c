// SPDX-License-Identifier: GPL-2.0
/* The unit as the driver sees it: its MSRs, output through a ToPA table or a flat range, and its interrupt. */
#include <linux/bitfield.h>
#include <linux/io.h>

#include "model.h"

#define MASK_ALWAYS_SET GENMASK_ULL(6, 0)
#define MASK_TABLE_INDEX GENMASK_ULL(31, 7)
#define MASK_RANGE GENMASK_ULL(31, 0)
#define MASK_OFFSET GENMASK_ULL(63, 32)
#define STATUS_BYTE_COUNT GENMASK_ULL(48, 32)
#define PLATFORM_NOMINAL_RATIO GENMASK_ULL(15, 8)

#define TOPA_END BIT_ULL(0)
#define TOPA_INT BIT_ULL(2)
#define TOPA_STOP BIT_ULL(4)
#define TOPA_SIZE GENMASK_ULL(9, 6)
#define TOPA_BASE GENMASK_ULL(51, 12)

/* A CPU with one ToPA entry stops at the region's end, so it interrupts this long before. */
#define SINGLE_ENTRY_WARNING 256

DEFINE_PER_CPU(struct unit, units);

static void deliver_interrupt(struct irq_work *work __always_unused)
{
	driver_interrupt();
}

void units_init(void)
{
	int cpu;

	for_each_possible_cpu(cpu) init_irq_work(&per_cpu(units, cpu).interrupt, deliver_interrupt);
}

void units_exit(void)
{
	int cpu;

	for_each_possible_cpu(cpu) irq_work_sync(&per_cpu(units, cpu).interrupt);
}

static void raise_interrupt(struct unit *unit)
{
	unit->until_interrupt = unit->instructions_late = 0;
	if (!personality.lose_interrupts)
		irq_work_queue(&unit->interrupt);
}

static bool interrupt_is_due(const struct unit *unit)
{
	return unit->until_interrupt || unit->instructions_late;
}

static void reach_int_mark(struct unit *unit)
{
	if (interrupt_is_due(unit))
		return;
	unit->until_interrupt = personality.skid;
	unit->instructions_late = personality.lateness;
	if (!interrupt_is_due(unit))
		raise_interrupt(unit);
}

void unit_count_instruction(struct unit *unit)
{
	if (unit->instructions_late && --unit->instructions_late == 0)
		raise_interrupt(unit);
}

bool unit_is_live(const struct unit *unit)
{
	return (unit->ctl & RTIT_CTL_TRACEEN) && !(unit->status & (RTIT_STATUS_STOPPED | RTIT_STATUS_ERROR));
}

static unsigned int range_config(const struct unit *unit, unsigned int range)
{
	return (unit->ctl >> (RTIT_CTL_ADDR0_OFFSET + 4 * range)) & 0xf;
}

bool unit_in_range(const struct unit *unit, enum range_kind kind, u64 ip)
{
	for (unsigned int i = 0; i < MAX_RANGES; i++)
		if (range_config(unit, i) == kind && ip >= unit->range_limits[2 * i] &&
		    ip <= unit->range_limits[2 * i + 1])
			return true;
	return false;
}

bool unit_filter_passes(const struct unit *unit, u64 ip)
{
	for (unsigned int i = 0; i < MAX_RANGES; i++)
		if (range_config(unit, i) == RANGE_FILTER)
			return unit_in_range(unit, RANGE_FILTER, ip);
	return true;
}

static void output_to_range(struct unit *unit, u8 byte)
{
	u64 offset = FIELD_GET(MASK_OFFSET, unit->output_mask);

	((u8 *)phys_to_virt(unit->output_base))[offset] = byte;
	u64p_replace_bits(&unit->output_mask, (offset + 1) & unit->output_mask & MASK_RANGE, MASK_OFFSET);
}

static void output_to_table(struct unit *unit, u8 byte)
{
	const u64 *table = phys_to_virt(unit->output_base);
	u64 index = FIELD_GET(MASK_TABLE_INDEX, unit->output_mask);
	u64 offset = FIELD_GET(MASK_OFFSET, unit->output_mask);
	u64 entry = READ_ONCE(table[index]);
	u64 size = PAGE_SIZE << FIELD_GET(TOPA_SIZE, entry);

	if (WARN_ONCE((entry & TOPA_END) || offset >= size, "pt_model: output points outside a region")) {
		unit->status |= RTIT_STATUS_ERROR;
		return;
	}
	((u8 *)phys_to_virt(entry & TOPA_BASE))[offset++] = byte;

	if ((entry & TOPA_INT) && offset == size - (personality.single_entry ? SINGLE_ENTRY_WARNING : 0))
		reach_int_mark(unit);
	if (offset == size && (entry & TOPA_STOP)) {
		/* The offset stays at the region's size: that is how the driver tells a full ring from TraceStop. */
		unit->status |= RTIT_STATUS_STOPPED;
	} else if (offset == size) {
		offset = 0;
		if (table[++index] & TOPA_END) {
			unit->output_base = table[index] & TOPA_BASE;
			index = 0;
		}
	}
	unit->output_mask = FIELD_PREP(MASK_OFFSET, offset) | FIELD_PREP(MASK_TABLE_INDEX, index) | MASK_ALWAYS_SET;
}

size_t unit_output(struct unit *unit, const void *bytes, size_t size)
{
	size_t stored = 0;

	for (; stored < size && unit_is_live(unit); stored++) {
		bool skid_ends = unit->until_interrupt && --unit->until_interrupt == 0;

		if (unit->ctl & RTIT_CTL_TOPA)
			output_to_table(unit, ((const u8 *)bytes)[stored]);
		else
			output_to_range(unit, ((const u8 *)bytes)[stored]);
		if (skid_ends)
			raise_interrupt(unit);
	}
	if (interrupt_is_due(unit) && !unit_is_live(unit))
		raise_interrupt(unit);
	unit->until_psb -= min_t(size_t, stored, unit->until_psb);
	return stored;
}

static u64 *plain_register(struct unit *unit, u32 msr)
{
	switch (msr) {
	case MSR_IA32_RTIT_OUTPUT_BASE:
		return &unit->output_base;
	case MSR_IA32_RTIT_OUTPUT_MASK:
		return &unit->output_mask;
	case MSR_IA32_RTIT_ADDR0_A ... MSR_IA32_RTIT_ADDR3_B:
		return &unit->range_limits[msr - MSR_IA32_RTIT_ADDR0_A];
	default:
		panic("pt_model: the driver used MSR %#x, which the model lacks", msr);
	}
}

u64 unit_read_msr(u32 msr)
{
	struct unit *unit = raw_cpu_ptr(&units);

	switch (msr) {
	case MSR_PLATFORM_INFO:
		return FIELD_PREP(PLATFORM_NOMINAL_RATIO, CORE_BUS_RATIO);
	case MSR_IA32_RTIT_CTL:
		return unit->ctl;
	case MSR_IA32_RTIT_STATUS:
		return unit->status | FIELD_PREP(STATUS_BYTE_COUNT, unit->until_psb);
	default:
		return *plain_register(unit, msr);
	}
}

static void write_ctl(struct unit *unit, u64 value)
{
	bool was_enabled = unit->ctl & RTIT_CTL_TRACEEN;
	bool enabled = value & RTIT_CTL_TRACEEN;

	WARN_ONCE(was_enabled && enabled && value != unit->ctl, "pt_model: RTIT_CTL changed while tracing");
	step_catch_up(unit);
	feed_catch_up(unit);
	if (was_enabled && !enabled) {
		packets_trace_disabled(unit);
		if (interrupt_is_due(unit))
			raise_interrupt(unit);
	}
	unit->ctl = value;
	if (!was_enabled && enabled)
		packets_trace_enabled(unit);
}

void unit_write_msr(u32 msr, u64 value)
{
	struct unit *unit = this_cpu_ptr(&units);

	if (msr == MSR_IA32_RTIT_CTL) {
		write_ctl(unit, value);
		return;
	}

	/* A CPU would fault. */
	WARN_ONCE(unit->ctl & RTIT_CTL_TRACEEN, "pt_model: MSR %#x written while tracing", msr);
	if (msr == MSR_IA32_RTIT_STATUS) {
		unit->status = value & ~STATUS_BYTE_COUNT;
		unit->until_psb = FIELD_GET(STATUS_BYTE_COUNT, value);
	} else {
		*plain_register(unit, msr) = value;
	}
}
