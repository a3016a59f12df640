/* SPDX-License-Identifier: MIT */
/* Decodes a segment with libipt's instruction decoder, which defines what a trace means. Errors become gaps. */
#pragma once

#include "ptdecode/flow/core/builder.h"

/* Call it after builder_begin(); it calls builder_end(). The segment must have been through segment_simplify(). */
void libipt_decode(struct result_builder *builder);
