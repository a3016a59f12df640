/* SPDX-License-Identifier: MIT */
/* Finds the point at which a process went wrong, which may be long before it died and in another thread. */
#pragma once

#include "ptdecode/analysis/crash/ending.h"
#include "ptdecode/analysis/crash/first_pass.h"

struct turning_point {
	const struct call_stack *stack;  /* the thread's last, or an incident's; NULL when nothing of it was decoded */
	size_t frame_count;              /* those after it only report the failure and end the program */
	const struct frame *terminating; /* the first of those, as it was called, or NULL */
};

/* Given ending->recorded_end, sets `end`, `cause`, `thread`, `sending_thread` and `is_one_of_several`. */
struct turning_point find_cause(struct ending *ending, const struct decoder *decoder, const struct first_pass *pass);

/* The same from the record alone, for a trace with no flow. It leaves `thread` alone. */
void take_recorded_cause(struct ending *ending);
