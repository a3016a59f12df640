/* SPDX-License-Identifier: MIT */
/* Whose story a trace tells, when several processes ran in it. */
#pragma once

#include "ptdecode/calls/stack.h"
#include "ptdecode/input/facts.h"

/* The crash or exit that explains why the trace was made. NULL when its subject was still running. */
const struct trace_end *subject_end(const struct trace *trace, const struct flow_options *options);

/* The thread to show for `end`. NULL when it did not run in what was decoded. */
const struct trace_thread *subject_thread(const struct trace *trace, const struct flow_options *options,
					  const struct stacks *stacks, const struct trace_end *end);
