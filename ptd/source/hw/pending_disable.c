/* SPDX-License-Identifier: MIT */
#include "ptd/source/hw/pending_disable.h"

#include "base/clock.h"
#include "ptd/source/hw/full.h"
#include "ptd/source/percpu/sideband.h"

enum {
	SHORTEST_INTERVAL_US = 10 * 1000,
	LONGEST_INTERVAL_US = 100 * 1000,
	TURN_US = 500,             /* after which the other CPUs wait for the timer, and the rings are drained */
	INTERVAL_PER_TURN = 20,    /* so that checking takes a twentieth of the time */
	CHECKS_PER_SWITCH = 2,     /* the first may come before the task has run for longer than the tolerance */
	TOLERANCE_NS = 100 * 1000, /* an exiting task's events end a moment apart */
};

/* Summed over every task that has inherited the event. */
static int64_t time_running(int fd)
{
	struct {
		uint64_t count, time_running;
	} reading;
	return read(fd, &reading, sizeof(reading)) == sizeof(reading) ? reading.time_running : 0;
}

/*
 * The two times cannot be read at once, and tasks run on in between. Reading the switch events first gives a lower
 * bound of the untraced time, and reading them last an upper one.
 */
static void measure(struct running_set *set)
{
	int64_t traced = time_running(set->trace_fd);
	set->untraced_time = time_running(set->switches_fd) - traced;
}

static bool has_run_untraced(const struct running_set *set)
{
	int64_t ran = time_running(set->switches_fd);
	return ran - time_running(set->trace_fd) > set->untraced_time + TOLERANCE_NS;
}

static void check_cpu(struct hw_cpu *cpu)
{
	if (!cpu->has_checks_due || !event_is_enabled(cpu->event) || event_needs_restart(cpu->event) ||
	    cpu->hw->percpu.output_is_behind)
		return;
	uint64_t since = TAKE_AND_SET(cpu->checked_at, hw_now(cpu->hw));
	bool is_off = false;
	cpu->has_checks_due = false;
	VEC_FOREACH(set, &cpu->running.all) {
		if (!set->checks_due)
			continue;
		cpu->has_checks_due |= --set->checks_due > 0;
		is_off = is_off || has_run_untraced(set);
	}
	if (is_off)
		full_restart(cpu, since);
}

void pending_disable_check_all(struct hw *hw)
{
	if (!hw->pending_disable_timer)
		return;
	sideband_drain(&hw->percpu);
	VEC_FOREACH(cpu, &hw->cpus)
		check_cpu(cpu);
}

static int on_check_timer(sd_event_source *timer, UNUSED uint64_t now, void *context)
{
	struct hw *hw = context;
	if (hw->percpu.is_stopped)
		return 0;
	hw->percpu.source.counters.wakeups++;
	sideband_drain(&hw->percpu);
	full_drain(hw);

	uint64_t start = clock_ns(CLOCK_MONOTONIC), spent_us = 0;
	for (size_t i = 0; i < hw->cpus.count && spent_us < TURN_US; i++) {
		check_cpu(&hw->cpus.items[hw->next_to_check++ % hw->cpus.count]);
		spent_us = (clock_ns(CLOCK_MONOTONIC) - start) / NS_PER_US;
	}
	sd_event_source_set_time_relative(
		timer, MIN(MAX(INTERVAL_PER_TURN * spent_us, SHORTEST_INTERVAL_US), LONGEST_INTERVAL_US));
	return sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

void pending_disable_note_switch(struct hw_cpu *cpu, struct running_set *set)
{
	if (!set->is_suspect)
		return;
	if (!TAKE_AND_SET(cpu->has_checks_due, true))
		cpu->checked_at = cpu->hw->percpu.latest_time;
	set->checks_due = CHECKS_PER_SWITCH;
}

static void suspect_recent(struct hw_cpu *cpu, bool were_restarted)
{
	struct hw *hw = cpu->hw;
	VEC_FOREACH(id, &cpu->running.recent) {
		struct running_set *set = running_sets_find(&cpu->running, *id);
		if (!TAKE_AND_SET(set->is_suspect, true) || were_restarted)
			measure(set);
		pending_disable_note_switch(cpu, set);
	}
	if (cpu->running.recent.count && !hw->pending_disable_timer)
		sd_event_add_time_relative(hw->percpu.loop, &hw->pending_disable_timer, CLOCK_MONOTONIC,
					   SHORTEST_INTERVAL_US, SHORTEST_INTERVAL_US, on_check_timer, hw);
}

void pending_disable_suspect_recent(struct hw_cpu *cpu)
{
	suspect_recent(cpu, true);
}

void pending_disable_suspect_latecomers(struct hw_cpu *cpu)
{
	suspect_recent(cpu, false);
}

void pending_disable_note_pause(struct hw_cpu *cpu)
{
	VEC_FOREACH(set, &cpu->running.all)
		if (set->is_suspect)
			measure(set);
}
