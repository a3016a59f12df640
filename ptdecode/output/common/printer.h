/* SPDX-License-Identifier: MIT */
/* What a format is given: the user's request, the decoder to read from, and the writer to write to. */
#pragma once

#include "ptdecode/output/common/gaps.h"
#include "ptdecode/output/common/request.h"

#define COARSE_TIME_WARNING "times are coarse, since the trace has no MTC or CYC packets: record with -e intel_pt/cyc/u"

struct printer {
	const struct decode_request *request;
	struct decoder *decoder;
	struct writer out;
	bool found_difference; /* set by a format that compares, for exit code 4 */
};
