/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/state.h"

#include <x86intrin.h>

uint64_t hw_time_of(const struct hw *hw, uint64_t tsc)
{
	const uint64_t *info = hw->percpu.source.setup.pt_info;
	unsigned __int128 scaled = (unsigned __int128)tsc * info[PERF_PT_TIME_MULT];
	return info[PERF_PT_TIME_ZERO] + (uint64_t)(scaled >> info[PERF_PT_TIME_SHIFT]);
}

uint64_t hw_now(struct hw *hw)
{
	if (!hw->percpu.source.setup.pt_info[PERF_PT_CAP_USER_TIME_ZERO])
		return hw->percpu.latest_time + 1;
	return hw_time_of(hw, __rdtsc());
}

void hw_report_loss(struct hw_cpu *cpu, enum trace_loss_cause cause, uint64_t position, uint64_t time,
		    uint64_t duration)
{
	percpu_report_loss(&cpu->hw->percpu, cpu->number, cause, position, time, duration);
}

bool hw_report_trace(struct hw_cpu *cpu, const struct ptbuf_view *view, uint64_t end_tsc)
{
	struct trace_piece piece = { .ring = cpu->number,
				     .tid = -1,
				     .cpu = cpu->number,
				     .position = view->position,
				     .reference_tsc = end_tsc,
				     .parts = { view->parts[0], view->parts[1] } };
	return !view->size || sink_trace(cpu->hw->percpu.sink, &piece);
}
