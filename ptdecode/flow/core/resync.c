/* SPDX-License-Identifier: MIT */
#include "ptdecode/flow/core/resync.h"

#include "base/macro.h"

bool resync_has_code(const struct result_builder *builder, uint64_t ip)
{
	const struct mapping *mapping = space_find(builder->space, ip);
	const uint8_t *bytes;
	return mapping && mapping_code(mapping, ip, &bytes);
}

struct flow_gap resync_missing_code(const struct result_builder *builder, uint64_t ip)
{
	const struct mapping *mapping = space_find(builder->space, ip);
	const char *whose = ip >> 63 ? "kernel code" : NULL;
	return (struct flow_gap){ .cause = FLOW_GAP_MISSING_CODE,
				  .image = mapping ? mapping->image : NULL,
				  .reason = builder->in_guest ? "guest code" : whose };
}

static uint64_t cursor_offset(const struct resync *resync)
{
	return (uint64_t)(resync->cursor->reader.next - resync->builder->out->segment.bytes);
}

enum resync_point {
	SEGMENT_END,
	KNOWN_CODE,
	ANOTHER_THREAD, /* or a guest or its host, in code that is missing too */
	OVERFLOW,
};

/*
 * Moves past the next packet that ends a gap. `fup_is_standalone` says that the next FUP only gives the current
 * address, and is not the start of an interrupt.
 */
static enum resync_point find_resync_point(struct resync *resync, bool fup_is_standalone)
{
	struct result_builder *builder = resync->builder;
	const struct trace_thread *thread = builder->thread;
	bool in_guest = builder->in_guest;
	struct packet packet;
	while (cursor_seek(resync->cursor, UINT32_MAX, &packet)) {
		if (packet.type == PACKET_OVF)
			return OVERFLOW;
		/* A TNT's first bit comes before the TIPs that are deferred behind it. Other packets force those out.
		 */
		if (packet.type == PACKET_TNT)
			resync->bits_in_doubt = packet.extra > 1 && !builder->plan->setup->never_defers_tips;
		else if (packet.type == PACKET_TIP)
			resync->bits_in_doubt = resync->bits_in_doubt && !cursor_tnt_ended_before_tip(resync->cursor);
		else if (packet.type > PACKET_TIP && packet.type < PACKET_TSC)
			resync->bits_in_doubt = false;

		fup_is_standalone |= packet.binds_fup || (packet.type == PACKET_MODE_TSX && !packet.extra);
		bool names_flow = packet.type == PACKET_TIP || packet.type == PACKET_TIP_PGE ||
				  (packet.type == PACKET_FUP && fup_is_standalone);
		if (!names_flow || packet.extra == IP_SUPPRESSED)
			continue;

		fup_is_standalone = false;
		builder->next_in_guest = resync->cursor->in_guest;
		if (packet.type == PACKET_TIP_PGE || builder->plan->setup->traces_kernel ||
		    builder_guest_changes(builder))
			builder_locate(builder);
		resync->ip = packet.value;
		if (resync_has_code(builder, packet.value))
			return KNOWN_CODE;
		if (thread != builder->thread || in_guest != builder->in_guest)
			return ANOTHER_THREAD;
	}
	return SEGMENT_END;
}

bool resync_skip_gap(struct resync *resync, struct flow_gap gap)
{
	struct segment_result *out = resync->builder->out;
	const struct trace_thread *thread = resync->builder->thread;
	resync->bits_in_doubt |= resync->cursor->bits_left && !resync->builder->plan->setup->never_defers_tips;
	for (;;) {
		gap.offset = out->segment.offset + cursor_offset(resync);

		/* It is reported now, while the builder has the thread that met it. Its size is filled in below. */
		size_t gaps_before = out->gaps.count;
		builder_gap(resync->builder, gap.cause == FLOW_GAP_OVERFLOW ? 0 : resync->ip, &gap);

		/* After packets that do not fit, no address can be trusted until the next PSB. */
		enum resync_point point = gap.cause == FLOW_GAP_BAD_TRACE
						  ? SEGMENT_END
						  : find_resync_point(resync, gap.cause == FLOW_GAP_OVERFLOW);
		uint64_t offset =
			out->segment.offset + (point == SEGMENT_END ? out->segment.size : cursor_offset(resync));
		if (out->gaps.count > gaps_before)
			VEC_LAST(&out->gaps)->bytes = offset - gap.offset;

		bool is_back = resync->ip == resync->resume_ip && thread == resync->builder->thread;
		if (point == OVERFLOW || (point == KNOWN_CODE && !is_back))
			resync->lost_returns = true;
		if (point == SEGMENT_END || point == KNOWN_CODE)
			return point == KNOWN_CODE;
		gap = point == OVERFLOW ? (struct flow_gap){ .cause = FLOW_GAP_OVERFLOW }
					: resync_missing_code(resync->builder, resync->ip);
	}
}
