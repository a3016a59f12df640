/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/input/trace.h"

struct sighting {
	uint64_t address;
	const uint8_t *next, *end; /* the packets that steer the flow on from there; NULL when it was interrupted */
};

/* Ascending, each once. */
struct addresses {
	VEC(struct sighting) list;
};

/* The addresses that the trace's packets name. Of a long trace it reads parts from all over. Fails with -ENOMEM. */
int addresses_collect(const struct trace *trace, struct addresses *ret);

static inline void addresses_free(struct addresses *addresses)
{
	VEC_FREE(&addresses->list);
}
