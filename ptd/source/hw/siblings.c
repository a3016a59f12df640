/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/siblings.h"

#include "ptd/source/percpu/sideband.h"

enum {
	COARSEST_MTC_PERIOD = 3 /* a third of a microsecond; the next that CPUs offer is longer than a switch */
};

static uint64_t term(const struct hw *hw, const char *name)
{
	return pmu_term_value(hw->pmu, hw->config.bits, name);
}

static bool lacks_fine_clock(const struct hw *hw)
{
	return term(hw, "tsc") && !term(hw, "cyc") &&
	       (!term(hw, "mtc") || term(hw, "mtc_period") > COARSEST_MTC_PERIOD);
}

void siblings_warn(struct hw *hw)
{
	if (lacks_fine_clock(hw))
		sink_notice(hw->percpu.sink, "the event has %s, so %s",
			    term(hw, "mtc") ? "a long mtc_period" : "no MTC or CYC",
			    hw->percpu.scope == PTBUF_SCOPE_FAMILY
				    ? "a thread that a new thread starts may at first be taken for a sibling"
				    : "threads that share a CPU may be taken for each other");
}

int siblings_separate_children(struct hw *hw, pid_t tid)
{
	struct perf_event_attr attr = sideband_dummy_attr();
	if (hw->percpu.scope != PTBUF_SCOPE_FAMILY || !lacks_fine_clock(hw))
		return -1;
	return event_syscall(&attr, PTBUF_SCOPE_THREAD, tid, -1);
}

void siblings_separate(struct hw *hw, pid_t tid)
{
	int fd = siblings_separate_children(hw, tid);
	closep(&fd);
}
