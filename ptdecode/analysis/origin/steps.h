/* SPDX-License-Identifier: MIT */
/* Turns a trail's instructions into the few source lines that tell its story. */
#pragma once

#include "ptdecode/analysis/origin/trail.h"

/* Fills in origin->steps. The hops from `first_pointer_hop` on follow a pointer. 0 or -ENOMEM. */
int describe_steps(struct origin *origin, const struct trace *trace, const struct window *window,
		   const struct trail *trail, size_t first_pointer_hop);
