/* SPDX-License-Identifier: MIT */
/*
 * CPUs that came or went. One that was offline at the start has no rings. One that goes offline keeps the events of
 * tasks, but the kernel ends its CPU-wide events for good, and without a record.
 */
#pragma once

#include "ptd/source/hw/state.h"

/* A number that changes whenever the CPU goes offline. */
uint64_t hotplug_generation(int cpu);

/* Reports a loss for each CPU in scope that is not being traced. Call it after the last piece of trace. */
void hotplug_report(struct hw *hw);
