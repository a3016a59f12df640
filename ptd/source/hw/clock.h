/* SPDX-License-Identifier: MIT */
/* How the TSC in the packets becomes the time in the sideband. Resuming from suspend changes it. */
#pragma once

#include "ptd/source/hw/state.h"

/* Puts it in the source's setup. It is also the first perf event that is opened, so it shows whether those work. */
int clock_read(struct hw *hw, struct ptbuf_error *error);

/*
 * Reads it again. If it has changed, some trace in the rings cannot be given to its threads: reports that as lost
 * sideband, and returns true. Traces that begin later get the new one.
 */
bool clock_check(struct hw *hw);
