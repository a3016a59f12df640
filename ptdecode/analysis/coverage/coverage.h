/* SPDX-License-Identifier: MIT */
/* Line, function and branch coverage, summed over any number of traces. */
#pragma once

#include "ptdecode/analysis/coverage/counts.h"

struct coverage {
	struct source_map map; /* sorted */
	struct coverage_counts counts;
	bool is_lower_bound; /* more may have run than the traces show; a notice says why */
};

/* Decodes each trace that is left. Fails when no source line is in scope. Call coverage_free() whatever this returns.
 */
int coverage_measure(struct coverage *ret, struct decoder *decoder, const struct source_globs *globs);
void coverage_free(struct coverage *coverage);
