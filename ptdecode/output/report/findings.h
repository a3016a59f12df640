/* SPDX-License-Identifier: MIT */
/* All that the report finds out about one trace, and its text. The HTML page shows the same. */
#pragma once

#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/analysis/profile/profile.h"
#include "ptdecode/analysis/profile/slowest.h"
#include "ptdecode/output/common/printer.h"

struct findings {
	struct ending ending;
	struct profile profile; /* of a sampled trace */
	struct slowest slow_call;
	size_t first_gap; /* in the decoder's log */
};

/* Decodes the current trace as ending_find() does. Call findings_free() whatever this returns. */
int findings_collect(struct findings *ret, struct decoder *decoder, size_t steps, bool is_extra_pass);
void findings_free(struct findings *findings);

int findings_write_text(const struct printer *printer, const struct findings *findings, struct writer *out);
