/* SPDX-License-Identifier: MIT */
/* Chooses the subject of a report: the process and thread to show, when several ran in the trace. */
#pragma once

#include "ptdecode/analysis/crash/first_pass.h"
#include "ptdecode/input/facts.h"

/* The crash or exit that explains why the trace was made. NULL when its subject was still running. `pass` is NULL for a
 * sampled trace. */
const struct trace_end *subject_end(const struct trace *trace, const struct flow_options *options,
				    const struct first_pass *pass);

/* The thread to show for `end`. NULL when it did not run in what was decoded. */
const struct trace_thread *subject_thread(const struct trace *trace, const struct flow_options *options,
					  const struct first_pass *pass, const struct trace_end *end);

/* The newest thread with this id that ran, or NULL. */
const struct trace_thread *subject_thread_with_id(const struct trace *trace, const struct first_pass *pass,
						  int32_t tid);
