/* SPDX-License-Identifier: MIT */
/*
 * A segment as libipt gets it. libipt can only start at a PSB and only stop at a packet, so it reads a copy with
 * made-up packets at both ends.
 */
#pragma once

#include "ptdecode/flow/packet/cursor.h"
#include "ptdecode/flow/packet/segment.h"

struct libipt_input {
	const struct segment *segment;
	uint8_t *buffer;
	uint8_t *begin; /* at a PSB */
	uint8_t *end;
};

/* `after_header` stands behind the packets that `header` came from. False when memory ran out. */
bool libipt_input_init(struct libipt_input *input, const struct segment *segment, const struct psb_header *header,
		       struct packet_reader after_header);

/*
 * Moves `begin` to a PSB that says that the flow is at `ip`, or that tracing is off, followed by all that the cursor
 * has yet to use.
 */
void libipt_input_restart(struct libipt_input *input, const struct packet_cursor *cursor, bool tracing, uint64_t ip);

void libipt_input_free(struct libipt_input *input);
