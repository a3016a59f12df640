/* SPDX-License-Identifier: MIT */
/* Gathers the packets that tell something beside the flow (PEBS blocks, power events, event trace) into records. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/flow/packet.h"

struct aside {
	struct flow_aside record;
	size_t first_field;
	uint64_t time;
	uint64_t ip;       /* where it stands in the flow, or 0 */
	size_t due;        /* it is told once the flow has used the segment up to here */
	size_t marker_end; /* of the made-up interrupt that stops the engines at `ip`, or 0 */
	bool awaits_fup;   /* a FUP that comes next is its place */
};

/* Those of one segment, in order. */
struct asides {
	VEC(struct aside) list;
	VEC(struct flow_field) fields;
	size_t used_fields; /* the rest are for the record that is being gathered */
	uint8_t block_type;
	bool need_libipt; /* one lies in the flow with nothing to mark its place */
};

/* Takes in a packet, and appends to `list` when that completes a record. False when memory ran out. */
bool asides_feed(struct asides *asides, const struct packet *packet);

/* After the last packet: makes each record's fields valid. */
void asides_seal(struct asides *asides);

void asides_free(struct asides *asides);
DEFINE_CLEANUP(struct asides *, asides_free)
