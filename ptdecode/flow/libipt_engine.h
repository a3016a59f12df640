/* SPDX-License-Identifier: MIT */
/* Decodes a segment with libipt's instruction decoder, which defines what a trace means. Errors become gaps. */
#pragma once

#include "ptdecode/flow/narrator.h"

/* The narrator has just begun; this ends it. The segment has been through segment_simplify(). */
void libipt_decode(struct narrator *narrator);
