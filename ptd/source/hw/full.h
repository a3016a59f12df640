/* SPDX-License-Identifier: MIT */
/* Full mode: draining at each watermark or, where ToPA interrupts never arrive, on a timer. */
#pragma once

#include "ptd/source/hw/state.h"

/* Finds out whether ToPA interrupts arrive, and otherwise starts the timer. Call it before any event is opened. */
void full_start(struct hw *hw);

/* Hands over what every ring holds, unless the output is behind. Then the next call goes on where this one stopped. */
void full_drain(struct hw *hw);

/* Tries a slow output again. Also fetches the trace of running tasks, where that costs no gap. */
void full_catch_up(struct hw *hw);

/* Records that tracing has been off since `since`. It must still be. */
void full_note_gap(struct hw_cpu *cpu, uint64_t since);

/* Learns from a SWITCH, SWITCH_CPU_WIDE or ITRACE_START record what runs on the CPU. */
void full_note_switch(struct hw_cpu *cpu, const struct perf_event_header *record);

/* An event_restart_handler, whose context is the hw_cpu. It switches the sets that have run since the last drain. */
void full_switch_recent(void *context, bool on);

/*
 * Switches a CPU's tracing off, drains it, records a gap from `since` and switches it on again. Returns the bytes
 * fetched.
 */
uint64_t full_restart(struct hw_cpu *cpu, uint64_t since);
