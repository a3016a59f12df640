/* SPDX-License-Identifier: MIT */
/*
 * In which order a snapshot stops the CPUs. Stopping one visits every traced thread, so on a large machine the last has
 * long overwritten its ring by the time that its turn comes.
 */
#pragma once

#include "ptd/source/hw/state.h"

struct stop_rank {
	uint64_t distance; /* in time, from the trigger to when its thread was on the CPU; UINT64_MAX if not lately */
	bool is_busy;      /* a traced task has been on it at the trigger or since */
	bool has_process;  /* the snapshot's process has lately run there */
};

/* Reads only the newest switch records, so it takes microseconds. */
struct stop_rank stop_rank_of(struct hw_cpu *cpu, const struct source_snapshot *which);

/* Negative when `a` is to be stopped first. */
int stop_rank_compare(const struct stop_rank *a, const struct stop_rank *b);
