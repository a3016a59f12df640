/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/clock.h"

#include <x86intrin.h>

#include "ptd/source/percpu/sideband.h"

enum {
	TOLERANCE_NS = 10 * 1000 /* each CPU has a conversion of its own, rounded at a moment of its own */
};

int clock_read(struct hw *hw, struct ptbuf_error *error)
{
	struct perf_event_attr attr = sideband_dummy_attr();
	AUTO(closep) int fd = event_syscall(&attr, PTBUF_SCOPE_THREAD, 0, -1);
	if (fd < 0)
		return event_explain(&hw->percpu.host, &attr, PTBUF_SCOPE_THREAD, fd, error);
	AUTO(ptbuf_ring_closep) struct ptbuf_ring *ring = NULL;
	int r = ptbuf_ring_map(fd, NULL, &ring, error);
	if (r < 0)
		return r;

	/* The event is disabled, so nothing updates the page under us. */
	const struct perf_event_mmap_page *page = ptbuf_ring_control_page(ring);
	uint64_t *info = hw->percpu.source.setup.pt_info;
	info[PERF_PT_TIME_SHIFT] = page->time_shift;
	info[PERF_PT_TIME_MULT] = page->time_mult;
	info[PERF_PT_TIME_ZERO] = page->time_zero;
	info[PERF_PT_CAP_USER_TIME_ZERO] = page->cap_user_time_zero;
	return 0;
}

bool clock_check(struct hw *hw)
{
	if (!hw->percpu.source.setup.pt_info[PERF_PT_CAP_USER_TIME_ZERO])
		return false;
	uint64_t tsc = __rdtsc(), before = hw_time_of(hw, tsc);
	if (clock_read(hw, NULL) < 0)
		return false;
	uint64_t after = hw_time_of(hw, tsc);
	if (MAX(before, after) - MIN(before, after) <= TOLERANCE_NS)
		return false;

	sink_notice(hw->percpu.sink, "the kernel's clock has moved against the TSC, as it does at a suspend: %s",
		    hw->percpu.mode == PTBUF_MODE_FULL
			    ? "threads and times are wrong from here on, so start the session again"
			    : "threads and times from before that are wrong, and later snapshots leave them out");
	sideband_report_loss(&hw->percpu, after);
	return true;
}
