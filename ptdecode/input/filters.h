/* SPDX-License-Identifier: MIT */
/*
 * The address filters that were in force, for each process and time. A decoder needs them because of erratum SKL014:
 * when a direct branch leaves a filter, its TIP.PGD may have no address, and then looks like a system call's.
 */
#pragma once

#include "ptdecode/input/trace.h"

bool trace_has_filters(const struct trace *trace);

/* Whether the thread's code at `from` is known to be traced, and that at `to` is not. */
bool trace_branch_leaves_filters(const struct trace *trace, const struct trace_thread *thread, uint64_t time,
				 uint64_t from, uint64_t to);
