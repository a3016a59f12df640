/* SPDX-License-Identifier: MIT */
/* One start of the ptdecode program: a decoder set up as the command line asks, whose notices and progress go to
 * standard error. */
#pragma once

#include "ptdecode/output/common/printer.h"

struct invocation {
	struct decoder decoder;
	struct printer printer;
	bool previous_was_sampled; /* the trace before the current one */
	uint64_t progress_due;     /* on CLOCK_MONOTONIC; UINT64_MAX when standard error is no terminal */
	bool progress_shown;
};

/* -EINVAL is a usage error. Call invocation_free() whatever this returns. */
int invocation_init(struct invocation *invocation, const struct decode_request *request);
void invocation_free(struct invocation *invocation);

/* Writes the format that was asked for, and then sums up the gaps on standard error. */
int invocation_write(struct invocation *invocation);
