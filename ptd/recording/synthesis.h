/* SPDX-License-Identifier: MIT */
/* Picks from the sideband store what a trace must start with. */
#pragma once

#include "ptd/recording/sideband_store.h"

/*
 * Appends the images and records that are needed to decode `contents`, a copy of the rings; NULL stands for trace that
 * has yet to be made. Also appends those of process `pid` or, for 0, of all that run or have lately ended.
 *
 * Where the store has dropped what older trace would need, a TRACE_LOSS_OVERWRITTEN tells the reader where to start,
 * and such samples are taken out of `contents`.
 */
void synthesize_sideband(const struct sideband_store *store, struct record_queue *contents, pid_t pid,
			 struct record_queue *ret);
