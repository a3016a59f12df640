/* SPDX-License-Identifier: MIT */
/*
 * The one place that deals with packets which libipt 2.0.5 does not know, or binds wrongly: event trace, triggers,
 * power events and PEBS blocks. None of them steers the flow, so both engines get the segment without them, and the
 * builder reports them as CPU records. Where one has a FUP, a made-up interrupt to the same address stands in for it,
 * which stops either engine at that instruction and changes nothing.
 */
#pragma once

#include "ptdecode/flow/packet/segment.h"

/* Returns 1 when it replaced the segment's bytes, 0 when there was nothing to take out, or -ENOMEM. */
int segment_simplify(struct segment *segment, const struct trace_pt_setup *setup);
