/* SPDX-License-Identifier: MIT */
/*
 * The other events of the group that intel_pt leads. One may write PEBS records into the trace, and needs no ring. One
 * may take AUX samples, into a ring that overwrites itself; a snapshot then holds those samples in place of the trace.
 */
#pragma once

#include "ptd/source/hw/state.h"

/* Lists them in the trace's setup, after the PT event, and sets percpu.aux_sample_bytes. */
void group_events_describe(struct hw *hw);

/* Opens them for the CPU's newest event set, whose PT event is open. */
int group_events_open(struct hw_cpu *cpu, int target, struct ptbuf_error *error);

/* Hands over the samples, in a copy of the CPU's ring, that are of `pid` (any, for 0) and not before `since`. */
void group_events_report_samples(struct hw_cpu *cpu, uint8_t *samples, size_t size, pid_t pid, uint64_t since);
