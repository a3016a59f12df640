/* SPDX-License-Identifier: MIT */
/* The events that the hw source opens for each target and CPU: intel_pt, its group, and the context switches. */
#pragma once

#include "ptd/source/hw/state.h"

/* These are members of percpu_ops, which has their contracts. */
int events_open_set(struct cpu_rings *rings, int target, bool at_exec, struct ptbuf_error *error);
void events_enable_set(struct cpu_rings *rings, bool at_exec);
void events_close_set(struct cpu_rings *rings, struct event_set *set);
void events_close(struct cpu_rings *rings);
void events_queue_sideband(struct cpu_rings *rings);
