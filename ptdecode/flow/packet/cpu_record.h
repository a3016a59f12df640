/* SPDX-License-Identifier: MIT */
/* Gathers the packets that do not steer the flow (PEBS blocks, power events, event trace) into records. */
#pragma once

#include "ptdecode/flow/flow.h"
#include "ptdecode/flow/packet/packet.h"

struct cpu_record {
	struct flow_cpu_record record;
	size_t first_field;
	uint64_t time;
	uint64_t ip;          /* where it stands in the flow, or 0 */
	size_t due;           /* it is reported once the flow has used the segment up to this offset */
	size_t interrupt_end; /* of the made-up interrupt that stops the engines at `ip`, or 0 */
	bool awaits_fup;      /* a FUP that comes next gives its `ip` */
};

/* The records of one segment, in order. */
struct cpu_records {
	VEC(struct cpu_record) list;
	VEC(struct flow_field) fields;
	size_t used_fields; /* the rest are for the record that is being gathered */
	uint8_t block_type;
	bool need_libipt; /* one has no address, so only libipt's engine can place it in the flow */
};

/* Takes in a packet, and appends to `list` when that completes a record. False when memory ran out. */
bool cpu_records_feed(struct cpu_records *cpu_records, const struct packet *packet);

/* After the last packet: makes each record's fields valid. */
void cpu_records_seal(struct cpu_records *cpu_records);

void cpu_records_free(struct cpu_records *cpu_records);
DEFINE_CLEANUP(struct cpu_records *, cpu_records_free)
