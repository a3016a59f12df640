/* SPDX-License-Identifier: MIT */
/*
 * Finds tasks whose tracing the kernel has switched off without a word.
 *
 * A task that is scheduled while its ring is full keeps a pending disable, which no ioctl clears. After the restart it
 * is traced for one time slice and then never again, with no record and no wake-up. So once a ring has overflowed, the
 * time that its PT events have run is compared with that of the switch events beside them, which are never disabled.
 */
#include "ptd/source/hw/state.h"

enum {
	AUDIT_INTERVAL_US = 10 * 1000,
	TOLERANCE_NS = 100 * 1000, /* an exiting task's events end a moment apart */
};

/* Summed over every task that has inherited the lane's events. */
static int64_t time_running(struct lane *lane, enum channel channel)
{
	int64_t total = 0;
	VEC_FOREACH(tap, &lane->taps) {
		struct {
			uint64_t count, time_running;
		} reading;
		if (read(tap->fds[channel], &reading, sizeof(reading)) == sizeof(reading))
			total += reading.time_running;
	}
	return total;
}

/* Tasks run on between two readings, so their order decides which bound the difference is. */
static void audit_lane(struct lane *lane)
{
	if (lane->knows_untraced_time) {
		int64_t ran = time_running(lane, CHANNEL_SWITCHES);
		if (ran - time_running(lane, CHANNEL_TRACE) <= lane->untraced_time + TOLERANCE_NS)
			return;
		full_restart(lane);
	}
	int64_t traced = time_running(lane, CHANNEL_TRACE);
	lane->untraced_time = time_running(lane, CHANNEL_SWITCHES) - traced;
	lane->knows_untraced_time = true;
}

void audit_lanes(struct hw *hw)
{
	VEC_FOREACH(lane, &hw->lanes)
		if (lane->has_overflowed && lane->event->enabled && !lane->event->needs_restart &&
		    !hw->output_is_behind)
			audit_lane(lane);
}

static int on_audit_timer(sd_event_source *timer, UNUSED uint64_t now, void *context)
{
	struct hw *hw = context;
	if (hw->is_stopped)
		return 0;
	hw->source.counters.wakeups++;
	full_drain(hw);
	sd_event_source_set_time_relative(timer, AUDIT_INTERVAL_US);
	return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

void audit_note_overflow(struct lane *lane)
{
	struct hw *hw = lane->hw;
	if (hw->scope != PTBUF_SCOPE_FAMILY)
		return;
	lane->has_overflowed = true;
	lane->knows_untraced_time = false;
	if (!hw->audit_timer)
		sd_event_add_time_relative(hw->loop, &hw->audit_timer, CLOCK_MONOTONIC, AUDIT_INTERVAL_US,
					   AUDIT_INTERVAL_US, on_audit_timer, hw);
}
