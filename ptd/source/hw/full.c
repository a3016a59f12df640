/* SPDX-License-Identifier: MIT */
/* Full mode: draining at each watermark or, where ToPA interrupts never arrive, on a timer. */
#include "ptd/source/hw/state.h"

enum {
	FASTEST_BYTES_PER_US = 500, /* what one busy core may write */
	MIN_FLUSH_INTERVAL_US = 2 * 1000,
	MAX_FLUSH_INTERVAL_US = 250 * 1000,
	FLUSH_ACCURACY_US = 100,
};

static int take_piece(void *context, const struct ptbuf_view *view, enum ptbuf_loss loss)
{
	struct lane *lane = context;
	sideband_drain(lane->hw); /* only now is the sideband sure to cover the view */
	if (!hw_report_trace(lane, view))
		return -EAGAIN;
	lane->gave_trace = true;
	if (loss == PTBUF_LOSS_RING_FULL)
		audit_note_overflow(lane);
	if (loss != PTBUF_LOSS_NONE)
		hw_report_loss(lane, loss == PTBUF_LOSS_PARTIAL ? TRACE_LOSS_PARTIAL : TRACE_LOSS_RING_FULL,
			       view->position + view->size, hw_now(lane->hw), 0);
	return 0;
}

void full_set_output_behind(struct hw *hw, bool behind)
{
	hw->output_is_behind = behind;
	VEC_FOREACH(lane, &hw->lanes)
		if (lane->watches[CHANNEL_TRACE])
			sd_event_source_set_enabled(lane->watches[CHANNEL_TRACE], behind ? SD_EVENT_OFF : SD_EVENT_ON);
}

static void drain_lane(struct lane *lane)
{
	struct ptbuf_error error;
	if (!lane->event || lane->hw->output_is_behind)
		return;
	int r = ptbuf_event_drain(lane->event, take_piece, lane, &error);
	if (r == -EAGAIN)
		full_set_output_behind(lane->hw, true);
	else if (r < 0)
		sink_notice(lane->hw->session, "CPU %d: %s", lane->cpu, error.message);
}

/* A round ends once every CPU has either delivered or been idle. */
static void end_round_if_due(struct hw *hw)
{
	bool has_news = false;
	VEC_FOREACH(lane, &hw->lanes) {
		if (lane->is_running && !lane->gave_trace && lane->event->enabled)
			return;
		has_news |= lane->gave_trace;
	}
	if (!has_news || hw->output_is_behind)
		return;
	VEC_FOREACH(lane, &hw->lanes)
		lane->gave_trace = false;
	sink_round(hw->session);
}

void full_note_gap(struct lane *lane, uint64_t since)
{
	uint64_t head = ptbuf_ring_control_page(lane->event->ring)->aux_head;
	hw_report_loss(lane, TRACE_LOSS_TRACING_OFF, head, since, hw_now(lane->hw) - since);
}

static bool needs_flush(const struct lane *lane)
{
	return lane->is_running && lane->event->enabled && !lane->hw->output_is_behind;
}

static bool can_flush_without_gap(const struct hw *hw)
{
	return ptbuf_pmu_capability(hw->pmu, "num_address_ranges");
}

static void flush_without_gap(struct hw *hw)
{
	/* A flush has the kernel look for the filters' files anew. */
	if (hw->filters_are_stale)
		(void)filters_apply(hw, NULL);
	VEC_FOREACH(lane, &hw->lanes)
		if (needs_flush(lane))
			(void)event_flush(lane->event, NULL);
}

uint64_t full_restart(struct lane *lane)
{
	struct ptbuf_event *event = lane->event;
	uint64_t since = hw_now(lane->hw), consumed = event->consumed;
	(void)ptbuf_event_disable(event, NULL);
	drain_lane(lane);
	if (!event->ends_in_loss)
		full_note_gap(lane, since);
	(void)ptbuf_event_enable(event, NULL);
	lane->knows_untraced_time = false;
	return event->consumed - consumed;
}

/* Each of these flushes costs a gap, so they come no more often than the trace demands. */
static void flush_with_gaps(struct hw *hw)
{
	uint64_t most = 0;
	VEC_FOREACH(lane, &hw->lanes) {
		uint64_t fetched = needs_flush(lane) ? full_restart(lane) : 0;
		most = MAX(most, fetched);
	}
	if (most < hw->sizes.trace / 8)
		hw->flush_interval_us = MIN(2 * hw->flush_interval_us, MAX_FLUSH_INTERVAL_US);
	else if (most > hw->sizes.trace / 2)
		hw->flush_interval_us = MAX(hw->flush_interval_us / 2, MIN_FLUSH_INTERVAL_US);
}

static int on_flush_timer(sd_event_source *timer, UNUSED uint64_t now, void *context)
{
	struct hw *hw = context;
	if (hw->is_stopped)
		return 0;
	hw->source.counters.wakeups++;
	sideband_drain(hw);
	if (can_flush_without_gap(hw))
		flush_without_gap(hw);
	else
		flush_with_gaps(hw);
	full_drain(hw);
	sd_event_source_set_time_relative(timer, hw->flush_interval_us);
	return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

static void start_flushing(struct hw *hw)
{
	/* The STOP mark trails the reader by one flush, so two of them must fit in the ring. */
	uint64_t interval = hw->sizes.trace / 2 / FASTEST_BYTES_PER_US;
	hw->flush_interval_us = MIN(MAX(interval, MIN_FLUSH_INTERVAL_US), MAX_FLUSH_INTERVAL_US);
	if (sd_event_add_time_relative(hw->loop, &hw->flush_timer, CLOCK_MONOTONIC, hw->flush_interval_us,
				       FLUSH_ACCURACY_US, on_flush_timer, hw) >= 0)
		sink_notice(hw->session, "ToPA interrupts do not arrive here, so the rings are flushed on a timer%s",
			    can_flush_without_gap(hw) ? ""
						      : "; this CPU has no address ranges, so each flush is a gap");
}

void full_start(struct hw *hw)
{
	/* When the trial shows nothing, a drain that finds an overdue wake-up tells the same, only later. */
	struct event_trial trial;
	if (event_run_trial(hw->pmu, &trial, NULL) >= 0 && trial.made_trace && !trial.interrupts_arrive)
		start_flushing(hw);
}

void full_drain(struct hw *hw)
{
	VEC_FOREACH(lane, &hw->lanes) {
		drain_lane(lane);
		if (lane->event && lane->event->missed_interrupts && !hw->flush_timer)
			start_flushing(hw);
	}
	audit_lanes(hw);
	end_round_if_due(hw);
}

void full_catch_up(struct hw *hw)
{
	full_set_output_behind(hw, false);
	if (can_flush_without_gap(hw) && !hw->filter_count)
		flush_without_gap(hw);
	full_drain(hw);
}
