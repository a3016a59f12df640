/* SPDX-License-Identifier: MIT */
/* Snapshot mode: copying the rings, with the switches that split them and the gaps that they hold. */
#pragma once

#include "ptd/source/hw/state.h"

/* The `snapshot` of struct source_type. Tracing is off on each CPU while its ring is copied. */
int snapshot_take(struct hw *hw, const struct source_snapshot *which, struct ptbuf_error *error);

/* Records, for later snapshots, that tracing has been off since `since`. It must still be. */
void snapshot_note_gap(struct hw_cpu *cpu, uint64_t since);
