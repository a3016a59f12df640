/* SPDX-License-Identifier: MIT */
/* The gaps that the fast engine passes by itself: overflows and missing code. It does as libipt/engine.c does. */
#include "base/macro.h"
#include "ptdecode/flow/core/resync.h"
#include "ptdecode/flow/fast/walk.h"

static void forget_returns(struct simd_lane *lane)
{
	lane->top = lane->slow->stack + STACK_FLOOR;
	lane->top[-1] = NO_NODE;
	lane->below_peak = 0;
}

/* A FUP or a TIP.PGE says where the flow goes on. The errata that lose or add a packet there are left to libipt. */
bool lane_use_overflow(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	struct result_builder *builder = &slow->builder;
	if (*lane->top == NO_NODE || builder->plan->libipt.errata.apl12)
		return lane_give_up(lane);

	lane_catch_up_with_clock(lane);
	struct flow_gap gap = { .cause = FLOW_GAP_OVERFLOW,
				.offset = builder->out->segment.offset + lane_offset(lane) };
	builder_gap(builder, 0, &gap);
	forget_returns(lane);
	*lane->top = OFF_NODE;
	slow->gaps.in_overflow = true;
	return true;
}

/* A cursor past all that the flow has used. That leaves out a TNT that the inner loop has only read ahead. */
static struct packet_cursor cursor_of(const struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	struct packet_cursor cursor = {
		.reader = { .next = lane->next, .end = slow->input.end, .last_ip = lane->last_ip },
		.clock = &slow->builder.clock,
		.address_bits = slow->view.address_bits,
		.in_guest = slow->builder.next_in_guest,
	};
	struct packet_reader reader = { .next = lane->tnt, .end = slow->input.end };
	struct packet tnt;
	if (!lane->bit_count || packet_read(&reader, &tnt) != PACKET_OK)
		return cursor;

	if (tnt.extra == lane->bit_count && reader.next == lane->next) {
		cursor.reader.next = lane->tnt;
	} else {
		cursor.bits = tnt.value;
		cursor.bits_left = lane->bit_count;
		cursor.tnt_was_full = tnt.extra == (tnt.size == 1 ? SHORT_TNT_BITS : LONG_TNT_BITS);
	}
	return cursor;
}

/* The next packet that the flow needs, with a TNT for bits that are left. The segment's end is a FUP, or else a PAD. */
static struct packet next_in_flow(const struct simd_lane *lane, const struct packet_cursor *cursor)
{
	const struct segment *segment = &lane->slow->builder.out->segment;
	if (cursor->bits_left)
		return (struct packet){ .type = PACKET_TNT, .value = cursor->bits, .extra = cursor->bits_left };
	struct packet next = cursor_peek(cursor);
	if (next.type == PACKET_PAD && segment->has_end_ip)
		return (struct packet){ .type = PACKET_FUP, .value = segment->end_ip, .extra = IP_FULL };
	if (next.type != PACKET_FUP && !next.binds_fup)
		return next;

	/* Where the rest of an event is cut off or wrong, libipt tells of that first. */
	struct packet_cursor ahead = *cursor;
	struct clock unused = *ahead.clock;
	struct packet fup;
	ahead.clock = &unused;
	bool has_fup = cursor_seek(&ahead, 1U << PACKET_FUP, &fup);
	enum packet_type last = cursor_peek(&ahead).type;
	bool is_whole = has_fup && (next.binds_fup || last == PACKET_TIP || last == PACKET_TIP_PGD);
	return is_whole ? next : (struct packet){ .type = PACKET_PAD };
}

/* Reports that the current node ran but for its branch, and returns the address of that. */
static uint64_t stop_at_branch(struct simd_lane *lane)
{
	union block_draft draft;
	lane_report_block(lane, STOPPED, 0);
	return graph_scan(lane_graph(lane), *lane->top, NOWHERE, &draft.block) ? flow_block_last_ip(&draft.block) : 0;
}

static bool return_lacks_call(struct simd_lane *lane)
{
	const node_id *caller = stack_skip_popped(lane->top - 1);
	if (*caller != NO_NODE)
		return false;
	/* The stack may only have been too short to hold it. */
	if (lane->below_peak + (lane->top - 1 - caller) > RETURN_STACK_DEPTH)
		lane->below_peak = TOO_FAR_BELOW;
	return true;
}

/* Runs the blocks that need no trace. If a gap starts before `next` is used, sets gaps.last and resync->ip for it. */
static bool run_to_gap(struct simd_lane *lane, struct resync *resync, const struct packet *next)
{
	struct slow_state *slow = lane->slow;
	bool is_branch = next->type == PACKET_TIP || (next->type == PACKET_TNT && next->extra);
	const struct node *node = NULL;
	for (unsigned count = 0; count < MAX_DIRECT_BLOCKS; count++) {
		if (lane_lacks_code(lane)) {
			resync->ip = lane_graph(lane)->nodes[*lane->top].ip;
			if (!is_branch && next->type != PACKET_TIP_PGD && next->type != PACKET_PTW &&
			    (next->type != PACKET_FUP || next->value == resync->ip))
				return false;
			slow->gaps.last = resync_missing_code(&slow->builder, resync->ip);
			return true;
		}
		if (!is_branch || !(node = lane_current_node(lane)))
			return false;
		if (branch_uses_trace(node->kind) || !lane_run_direct_node(lane, node))
			break;
	}

	/* The branch's bit, or the return's call, was lost with the last gap. */
	bool is_taken_bit = next->type == PACKET_TNT && next->value >> (next->extra - 1) & 1;
	if (slow->status != LANE_RUNNING || !slow->gaps.has_resumed ||
	    !(node->kind == FLOW_RETURN ? resync->bits_in_doubt || (is_taken_bit && return_lacks_call(lane))
					: node->kind == FLOW_CONDITIONAL && resync->bits_in_doubt))
		return false;
	resync->ip = stop_at_branch(lane);
	return true;
}

/* Whether the cursor passed no invalid packet, no transaction, and nothing that segment_simplify() would take out. */
static bool passed_plain_packets(const struct packet_cursor *cursor, bool is_at_end)
{
	const uint32_t mode_and_fup = 1U << PACKET_MODE_EXEC | 1U << PACKET_FUP;
	return cursor->types_passed < 1U << PACKET_MNT && !(cursor->types_passed & 1U << PACKET_MODE_TSX) &&
	       (cursor->types_passed & mode_and_fup) != mode_and_fup &&
	       (!is_at_end || cursor->reader.next == cursor->reader.end);
}

static void move_to_cursor(struct simd_lane *lane, struct packet_cursor *cursor)
{
	lane->next = cursor->reader.next;
	lane->last_ip = cursor->reader.last_ip;
	lane->bits = lane->bit_count = cursor->bits_left = 0;
}

static bool skip_gap(struct simd_lane *lane, struct resync *resync)
{
	struct slow_state *slow = lane->slow;
	struct packet_cursor *cursor = resync->cursor;
	lane_flush_log(lane);
	slow->gaps.has_resumed = true;
	resync->resume_ip = slow->gaps.resume_ip;
	resync->lost_returns = false;
	cursor->types_passed = 0;
	bool goes_on = resync_skip_gap(resync, slow->gaps.last);
	if (!passed_plain_packets(cursor, !goes_on) || !has_room_for_asid(cursor->reader.last_ip))
		return lane_give_up(lane);

	move_to_cursor(lane, cursor);
	if (resync->lost_returns)
		forget_returns(lane);
	*lane->top = OFF_NODE;
	if (TAKE_AND_SET(slow->view.address_bits, cursor->address_bits) != cursor->address_bits && !lane_set_view(lane))
		return false;
	return goes_on && lane_enable(lane, resync->ip);
}

/* While bits are in doubt the inner loop must not run, so an indirect branch is taken here. */
static bool use_tip_in_doubt(struct simd_lane *lane, struct resync *resync)
{
	struct packet tip;
	const struct node *node = lane_current_node(lane);
	if (!node || !branch_uses_trace(node->kind) || lane_read_packet(lane, &tip) != PACKET_OK ||
	    tip.type != PACKET_TIP || tip.extra == IP_SUPPRESSED)
		return lane_give_up(lane);
	lane_catch_up_with_clock(lane);
	resync->cursor->reader.next = lane->next;
	resync->cursor->reader.last_ip = lane->last_ip;
	resync->bits_in_doubt = !cursor_tnt_ended_before_tip(resync->cursor);
	return lane_use_tip(lane, node, tip.value);
}

bool lane_meet_gaps(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	struct packet_cursor cursor = cursor_of(lane);
	struct resync resync = { .builder = &slow->builder, .cursor = &cursor };
	for (bool met = false;; met = true) {
		struct packet next = next_in_flow(lane, &cursor);
		if (*lane->top <= OFF_NODE)
			return met;
		if (run_to_gap(lane, &resync, &next)) {
			if (!skip_gap(lane, &resync))
				return true;
			continue;
		}
		if (slow->status != LANE_RUNNING)
			return true;
		if (!resync.bits_in_doubt)
			return met;

		/* An event ends the doubt, unless it is an exit from the filters by a branch that is in doubt. */
		bool is_exit = next.type == PACKET_TIP_PGD &&
			       (next.extra != IP_SUPPRESSED || trace_has_filters(slow->builder.plan->trace));
		if ((next.type != PACKET_TNT && next.type != PACKET_TIP && !is_exit) ||
		    !use_tip_in_doubt(lane, &resync))
			return true;
	}
}
