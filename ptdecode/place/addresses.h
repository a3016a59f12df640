/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/input/trace.h"

/* Ascending, each once. */
struct addresses {
	VEC(uint64_t) list;
};

/* The addresses that the trace's packets name. Of a long trace it reads parts from all over. Fails with -ENOMEM. */
int addresses_collect(const struct trace *trace, struct addresses *ret);

static inline void addresses_free(struct addresses *addresses)
{
	VEC_FREE(&addresses->list);
}
