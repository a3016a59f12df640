/* SPDX-License-Identifier: MIT */
#pragma once

#include "ptdecode/input/trace.h"

/* An address from a TIP, TIP.PGE or FUP packet. */
struct traced_address {
	uint64_t address;
	const uint8_t *next, *end; /* the packets that follow; `next` is NULL for an interrupt's FUP */
};

/* Ascending, each once. */
struct addresses {
	VEC(struct traced_address) list;
};

/* The addresses that the trace's packets name. Of a long trace it reads parts from all over. Fails with -ENOMEM. */
int addresses_collect(const struct trace *trace, struct addresses *ret);

static inline void addresses_free(struct addresses *addresses)
{
	VEC_FREE(&addresses->list);
}
