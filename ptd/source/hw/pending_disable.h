/* SPDX-License-Identifier: MIT */
/*
 * Finds tasks whose tracing the kernel has switched off without any record.
 *
 * A task that is scheduled while its ring is full keeps a pending disable, which no ioctl clears. After the restart it
 * is traced for one time slice and then never again, with no record and no wake-up. So a set that ran around an
 * overflow is a suspect: the time that its PT events have run is compared with that of the switch events beside them,
 * which are never disabled. Reading either makes the kernel visit every task that has inherited it, so that is done on
 * a timer and not in a drain, and only after the set has been switched.
 */
#pragma once

#include "ptd/source/hw/state.h"

/* Makes suspects of the CPU's recent sets, whose tracing has just been restarted. A timer then drains and checks. */
void pending_disable_suspect_recent(struct hw_cpu *cpu);

/* The same for those that have become recent since. */
void pending_disable_suspect_latecomers(struct hw_cpu *cpu);

/* Says that one of the set's tasks has been switched in or out. */
void pending_disable_note_switch(struct hw_cpu *cpu, struct running_set *set);

/* Says that the CPU's tracing has been off on purpose, and is on again. */
void pending_disable_note_pause(struct hw_cpu *cpu);

/* Restarts tracing, with a gap, wherever a suspect has run untraced. */
void pending_disable_check_all(struct hw *hw);
