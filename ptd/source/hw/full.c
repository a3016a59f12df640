/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/full.h"

#include <sys/ioctl.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "libptbuf/self_test.h"
#include "ptd/source/hw/clock.h"
#include "ptd/source/hw/filters.h"
#include "ptd/source/hw/pending_disable.h"
#include "ptd/source/percpu/sideband.h"

enum {
	FASTEST_BYTES_PER_US = 500, /* what one busy core may write */
	MIN_FLUSH_INTERVAL_US = 2 * 1000,
	MAX_FLUSH_INTERVAL_US = 250 * 1000,
	FLUSH_ACCURACY_US = 100,
	CATCH_UP_FLUSH_INTERVAL_NS = 100 * NS_PER_MS, /* every exit asks for one, and each interrupts every busy CPU */
	CLOCK_CHECK_INTERVAL_NS = NS_PER_S,
};

static int take_piece(void *context, const struct ptbuf_view *view, enum ptbuf_loss loss)
{
	struct hw_cpu *cpu = context;
	sideband_drain(&cpu->hw->percpu); /* only now is the sideband sure to cover the view */
	kernel_watch_drain(cpu->hw->kernel);
	if (!hw_report_trace(cpu, view, __rdtsc()))
		return -EAGAIN;
	cpu->gave_trace = true;
	if (loss != PTBUF_LOSS_NONE)
		hw_report_loss(cpu, loss == PTBUF_LOSS_PARTIAL ? TRACE_LOSS_PARTIAL : TRACE_LOSS_RING_FULL,
			       view->position + view->size, hw_now(cpu->hw), 0);
	return 0;
}

void full_note_switch(struct hw_cpu *cpu, const struct perf_event_header *record)
{
	cpu->is_running = !sideband_leaves_cpu_idle(record);
	struct running_set *set = running_sets_observe(&cpu->running, sideband_id(record)->id, cpu->is_running);
	if (set)
		pending_disable_note_switch(cpu, set);
}

static void allow_for_lost_switches(struct hw_cpu *cpu)
{
	if (!TAKE_AND_SET(cpu->rings->lost_switches, false))
		return;
	running_sets_assume_all(&cpu->running);
	VEC_FOREACH(set, &cpu->running.all)
		pending_disable_note_switch(cpu, set);
}

void full_switch_recent(void *context, bool on)
{
	struct hw_cpu *cpu = context;
	if (!on) {
		sideband_drain(&cpu->hw->percpu);
		allow_for_lost_switches(cpu);
	}
	VEC_FOREACH(id, &cpu->running.recent)
		ioctl(running_sets_find(&cpu->running, *id)->trace_fd,
		      on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
	if (on)
		pending_disable_suspect_recent(cpu);
	cpu->was_restarted = true;
}

static void drain_cpu(struct hw_cpu *cpu)
{
	struct ptbuf_error error;
	if (!cpu->event || cpu->hw->percpu.output_is_behind)
		return;
	int r = ptbuf_event_drain(cpu->event, take_piece, cpu, &error);
	if (r == -EAGAIN)
		percpu_set_output_behind(&cpu->hw->percpu, true);
	else if (r < 0)
		sink_notice(cpu->hw->percpu.sink, "CPU %d: %s", cpu->number, error.message);
}

/* A round ends once every CPU has either delivered or been idle. */
static void end_round_if_due(struct hw *hw)
{
	bool has_new_trace = false;
	VEC_FOREACH(cpu, &hw->cpus) {
		if (cpu->is_running && !cpu->gave_trace && event_is_enabled(cpu->event))
			return;
		has_new_trace |= cpu->gave_trace;
	}
	if (!has_new_trace || hw->percpu.output_is_behind)
		return;
	VEC_FOREACH(cpu, &hw->cpus)
		cpu->gave_trace = false;
	sink_round(hw->percpu.sink);
}

void full_note_gap(struct hw_cpu *cpu, uint64_t since)
{
	uint64_t head = ptbuf_ring_control_page(ptbuf_event_ring(cpu->event))->aux_head;
	hw_report_loss(cpu, TRACE_LOSS_TRACING_OFF, head, since, hw_now(cpu->hw) - since);
}

static bool needs_flush(const struct hw_cpu *cpu)
{
	return cpu->is_running && event_is_enabled(cpu->event) && !cpu->hw->percpu.output_is_behind;
}

static bool can_flush_without_gap(const struct hw *hw)
{
	return ptbuf_pmu_capability(hw->pmu, "num_address_ranges");
}

static void flush_cpu(struct hw_cpu *cpu)
{
	allow_for_lost_switches(cpu);
	const struct running_set *current = running_sets_find(&cpu->running, cpu->running.current);
	if (current)
		event_flush_thread(cpu->event, current->trace_fd);
	else
		(void)event_flush(cpu->event, NULL);
}

static void flush_without_gap(struct hw *hw)
{
	/* A flush has the kernel look for the filters' files anew. */
	if (hw->filters_are_stale)
		(void)filters_apply(hw, NULL);
	VEC_FOREACH(cpu, &hw->cpus)
		if (needs_flush(cpu))
			flush_cpu(cpu);
}

uint64_t full_restart(struct hw_cpu *cpu, uint64_t since)
{
	struct ptbuf_event *event = cpu->event;
	uint64_t consumed = event_consumed(event);
	(void)ptbuf_event_disable(event, NULL);
	drain_cpu(cpu);
	if (!event_ends_in_loss(event))
		full_note_gap(cpu, since);
	(void)ptbuf_event_enable(event, NULL);
	pending_disable_note_pause(cpu);
	return event_consumed(event) - consumed;
}

/* Each of these flushes costs a gap, so they come no more often than the trace demands. */
static void flush_with_gaps(struct hw *hw)
{
	uint64_t most = 0;
	VEC_FOREACH(cpu, &hw->cpus) {
		uint64_t fetched = needs_flush(cpu) ? full_restart(cpu, hw_now(hw)) : 0;
		most = MAX(most, fetched);
	}
	if (most < hw->percpu.sizes.trace / 8)
		hw->flush_interval_us = MIN(2 * hw->flush_interval_us, MAX_FLUSH_INTERVAL_US);
	else if (most > hw->percpu.sizes.trace / 2)
		hw->flush_interval_us = MAX(hw->flush_interval_us / 2, MIN_FLUSH_INTERVAL_US);
}

static int on_flush_timer(sd_event_source *timer, UNUSED uint64_t now, void *context)
{
	struct hw *hw = context;
	if (hw->percpu.is_stopped)
		return 0;
	hw->percpu.source.counters.wakeups++;
	sideband_drain(&hw->percpu);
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
	/* The driver sets the ToPA STOP bit by the tail as it was a flush ago, so the ring must hold two intervals. */
	uint64_t interval = hw->percpu.sizes.trace / 2 / FASTEST_BYTES_PER_US;
	hw->flush_interval_us = MIN(MAX(interval, MIN_FLUSH_INTERVAL_US), MAX_FLUSH_INTERVAL_US);
	if (sd_event_add_time_relative(hw->percpu.loop, &hw->flush_timer, CLOCK_MONOTONIC, hw->flush_interval_us,
				       FLUSH_ACCURACY_US, on_flush_timer, hw) >= 0)
		sink_notice(
			hw->percpu.sink, "ToPA interrupts do not arrive here, so the rings are flushed on a timer%s",
			can_flush_without_gap(hw) ? "" : "; this CPU has no address ranges, so each flush is a gap");
}

void full_start(struct hw *hw)
{
	/* If the self-test is inconclusive, full_drain() starts the timer once it finds an overdue wake-up. */
	struct self_test_result test;
	if (self_test_tracing(hw->pmu, &test, NULL) >= 0 && test.made_trace && !test.interrupts_arrive)
		start_flushing(hw);
}

static bool is_due(uint64_t *last, uint64_t interval_ns)
{
	uint64_t now = clock_ns(CLOCK_BOOTTIME);
	if (now - *last < interval_ns)
		return false;
	*last = now;
	return true;
}

static void take_turn(struct hw_cpu *cpu)
{
	struct hw *hw = cpu->hw;
	if (!cpu->event)
		return;
	/* A task that found the ring full just before it was emptied may have had its switch recorded only later. */
	if (TAKE_AND_SET(cpu->was_restarted, false))
		pending_disable_suspect_latecomers(cpu);
	allow_for_lost_switches(cpu);
	drain_cpu(cpu);
	if (!hw->percpu.output_is_behind && !event_needs_restart(cpu->event))
		running_sets_age(&cpu->running);
	if (event_missed_interrupts(cpu->event) && !hw->flush_timer)
		start_flushing(hw);
}

void full_drain(struct hw *hw)
{
	struct percpu *percpu = &hw->percpu;
	for (size_t i = 0; i < hw->cpus.count && !percpu->output_is_behind; i++) {
		take_turn(&hw->cpus.items[percpu->next_to_drain]);
		percpu->has_refused_cpu = percpu->output_is_behind;
		if (!percpu->has_refused_cpu)
			percpu->next_to_drain = (percpu->next_to_drain + 1) % hw->cpus.count;
	}
	end_round_if_due(hw);
	if (is_due(&hw->clock_checked_at, CLOCK_CHECK_INTERVAL_NS))
		clock_check(hw);
}

/* Watching the rings again takes a system call for each, so that waits until the output has had all of them. */
void full_catch_up(struct hw *hw)
{
	bool was_behind = TAKE_AND_SET(hw->percpu.output_is_behind, false);
	if (!was_behind && can_flush_without_gap(hw) && !hw->filter_count &&
	    is_due(&hw->flushed_at, CATCH_UP_FLUSH_INTERVAL_NS))
		flush_without_gap(hw);
	full_drain(hw);
	percpu_set_output_behind(&hw->percpu, hw->percpu.output_is_behind);
}
