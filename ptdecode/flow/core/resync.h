/* SPDX-License-Identifier: MIT */
/* Finds where the flow can be taken up again after a gap within a segment. Both engines go by this. */
#pragma once

#include "ptdecode/flow/core/builder.h"
#include "ptdecode/flow/packet/cursor.h"

struct resync {
	struct result_builder *builder;
	struct packet_cursor *cursor; /* past all that the flow has used */
	uint64_t ip;                  /* where the flow stopped, and then where it goes on */

	/* A TIP ended the gap, and the TNT before it may have had bits for the branches that come now. */
	bool bits_in_doubt;

	/* The CPU's return stack outlasts a gap from which the thread comes back here, as from a kernel without code.
	 */
	uint64_t resume_ip;
	bool lost_returns;
};

/* Whether the builder's space has any code at `ip`. */
bool resync_has_code(const struct result_builder *builder, uint64_t ip);

/* The gap for an address without code. It has no offset yet. */
struct flow_gap resync_missing_code(const struct result_builder *builder, uint64_t ip);

/* Reports a gap at the cursor, and any that follow it. True when the cursor has stopped where the flow is at `ip`. */
bool resync_skip_gap(struct resync *resync, struct flow_gap gap);
