/* SPDX-License-Identifier: MIT */
/*
 * The fast engine's slow step: it goes one packet at a time. It takes what makes up nearly all real traces, exactly as
 * libipt would, and gives up on anything else, such as packets that do not fit the code.
 */
#include "base/macro.h"
#include "ptdecode/flow/fast/walk.h"

/* The lane must hold the bits of one TNT at most. */
static void become_general(struct simd_lane *lane)
{
	if (lane->slow->kind != LANE_PLAIN)
		return;
	lane->slow->kind = LANE_GENERAL;
	lane->slow->status = LANE_CHANGED_KIND;
}

/* The CPU may hold a TIP back until it has filled the TNT that it was working on. */
static bool use_deferred_tip(struct simd_lane *lane, const struct node *node)
{
	struct slow_state *slow = lane->slow;
	uint8_t core_ratio = slow->builder.clock.core_ratio;

	/* The last packet that a plain lane read is its newest TNT. A TIP is not held back past two. */
	if (slow->kind == LANE_PLAIN && lane->bit_count > short_tnt_count(lane->next[-1]))
		return lane_give_up(lane);
	become_general(lane);

	struct packet packet;
	if (lane_read_packet(lane, &packet) != PACKET_OK || packet.type != PACKET_TIP ||
	    packet.extra == IP_SUPPRESSED || slow->builder.clock.core_ratio != core_ratio)
		return lane_give_up(lane);
	lane_defer_marks(lane, lane->branch);
	if (!slow->marks_time)
		lane_catch_up_with_clock(lane);
	else if (!slow->input.resume)
		lane_mark_time(lane);
	lane->passes_exits &= builder_ignores_exits(&slow->builder);
	return lane_use_tip(lane, node, packet.value);
}

/* Goes as far as one branch, with bits in the lane. */
static void use_bit(struct simd_lane *lane)
{
	const struct node *node = lane_run_to_branch(lane, NOWHERE);
	if (!node)
		return;

	bool taken = lane->bits >> 63;
	if (node->kind == FLOW_CONDITIONAL) {
		lane_run_node(lane, taken, graph_next(lane_graph(lane), *lane->top, taken));
		lane_drop_bits(lane, 1);
	} else if (node->kind != FLOW_RETURN) {
		use_deferred_tip(lane, node);
	} else {
		const node_id *caller = stack_skip_popped(lane->top - 1);
		if (!taken || !lane_run_node(lane, true, *caller)) {
			lane_give_up(lane);
			return;
		}
		lane_move_top(lane, (int)(caller - lane->top), 0);
		lane_drop_bits(lane, 1);
	}
}

/*
 * A TNT or TIP that came after other packets is put back for the inner loop. `was_next` says that it was the lane's
 * very next packet, so the inner loop has already failed to take it.
 */
static bool use_branch_packet(struct simd_lane *lane, const struct packet *packet, bool was_next)
{
	if (packet->extra == 0 || !lane_is_tracing(lane))
		return lane_give_up(lane); /* 0 is a TNT with no bits, or a TIP with no address */

	/* The blocks before the one that uses a packet still belong to the earlier time. */
	if (lane->slow->marks_time) {
		if (!lane->slow->input.resume)
			lane_mark_time(lane);
	} else if (builder_needs_tick(&lane->slow->builder)) {
		if (!lane_run_to_branch(lane, NOWHERE))
			return false;
		lane_catch_up_with_clock(lane);
	}

	if (packet->type == PACKET_TIP && was_next) {
		const struct node *node = lane_run_to_branch(lane, NOWHERE);
		return node && lane_use_tip(lane, node, packet->value);
	}
	if (packet->type == PACKET_TNT && packet->size > 1)
		become_general(lane);
	lane->next -= packet->size;
	return true;
}

static bool enable(struct simd_lane *lane, const struct packet *packet)
{
	if (lane_is_tracing(lane) || packet->extra == IP_SUPPRESSED)
		return lane_give_up(lane);
	return lane_enable(lane, packet->value);
}

static bool disable(struct simd_lane *lane, const struct packet *packet)
{
	struct result_builder *builder = &lane->slow->builder;
	bool has_ip = packet->extra != IP_SUPPRESSED;
	uint64_t exit_ip = has_ip ? packet->value : trace_has_filters(builder->plan->trace) ? OUTSIDE_FILTERS : NOWHERE;
	lane_flush_log(lane);
	int pips = TAKE_AND_SET(lane->slow->pips, 0);
	bool in_kernel = lane_graph(lane)->nodes[*lane->top].ip >> 63;
	if ((pips && exit_ip != NOWHERE) ||
	    ((pips || (in_kernel && !has_ip)) && lane_count_cr3_writes(lane, NOWHERE) != pips))
		return lane_give_up(lane);
	const struct node *node = lane_run_to_branch(lane, exit_ip);
	if (!node || (!has_ip && node->kind != FLOW_FAR && branch_uses_trace(node->kind)))
		return lane_give_up(lane);

	uint64_t to = branch_uses_trace(node->kind) ? packet->value : node_next_ip(node, true);
	lane_catch_up_with_clock(lane);
	lane_report_block(lane, outcome_of_leaving(node->kind, node_next_ip(node, false), to), to);
	builder_event(builder, FLOW_EVENT_DISABLED, to, 0);
	lane->slow->cache->saw_exit |= has_ip;
	*lane->top = OFF_NODE;
	return true;
}

static bool interrupt(struct simd_lane *lane, const struct packet *fup)
{
	struct result_builder *builder = &lane->slow->builder;
	struct packet packet;
	if (TAKE_AND_SET(lane->slow->gaps.in_overflow, false))
		return enable(lane, fup);
	if (fup->extra == IP_SUPPRESSED || !lane_run_to_address(lane, fup->value) ||
	    lane_read_packet(lane, &packet) != PACKET_OK)
		return lane_give_up(lane);

	bool goes_on = packet.type == PACKET_TIP && packet.extra != IP_SUPPRESSED;
	if (!goes_on && packet.type != PACKET_TIP_PGD)
		return lane_give_up(lane);
	/* Under erratum SKD022 it may be a VM entry instead, which is not for this engine. */
	if (!goes_on && builder->plan->libipt.errata.skd022 &&
	    graph_node(lane_graph(lane), lane_node_at(lane, fup->value))->kind == NODE_UNUSABLE)
		return lane_give_up(lane);

	lane_catch_up_with_clock(lane);
	builder_interrupted(builder, lane_offset(lane), fup->value, goes_on ? packet.value : 0);
	lane->slow->gaps.resume_ip = fup->value;
	if (!goes_on) {
		*lane->top = OFF_NODE;
		return true;
	}
	*lane->top = lane_node_at(lane, packet.value);
	return lane_relocate(lane, packet.value);
}

/* The address after the first PTWRITE in the current node, whose own address goes to `ret_ip`; or 0. */
static uint64_t find_ptwrite(const struct simd_lane *lane, uint64_t *ret_ip)
{
	union block_draft draft;
	const struct flow_block *block = &draft.block;
	if (!graph_scan(lane_graph(lane), *lane->top, NOWHERE, &draft.block))
		return 0;

	*ret_ip = block->ip;
	for (unsigned i = 0; i < block->instructions; *ret_ip += block->sizes[i++]) {
		const uint8_t *code;
		if (mapping_code(block->mapping, *ret_ip, &code) >= block->sizes[i] &&
		    instruction_is_ptwrite(code, block->sizes[i], block->address_bits))
			return *ret_ip + block->sizes[i];
	}
	return 0;
}

/* The packet is for the next PTWRITE, where a block ends. */
static bool use_ptw(struct simd_lane *lane, const struct packet *ptw)
{
	struct packet fup;
	if (ptw->binds_fup &&
	    (lane_read_packet(lane, &fup) != PACKET_OK || fup.type != PACKET_FUP || fup.extra == IP_SUPPRESSED))
		return lane_give_up(lane);

	uint64_t ip = 0, end = 0;
	for (unsigned count = 0; count < MAX_DIRECT_BLOCKS; count++) {
		const struct node *node = lane_current_node(lane);
		if (!node || (end = find_ptwrite(lane, &ip)) || branch_uses_trace(node->kind) ||
		    !lane_run_direct_node(lane, node))
			break;
	}
	if (!end || (ptw->binds_fup && fup.value != ip) || !lane_run_to_address(lane, end))
		return lane_give_up(lane);

	*lane->top = lane_node_at(lane, end);
	lane_catch_up_with_clock(lane);
	builder_event(&lane->slow->builder, FLOW_EVENT_PTWRITE, ip, ptw->value);
	return true;
}

/* Whether each of the PIPs before `packet` has a write to CR3 on the way to what that is for. */
static bool bind_pips(struct simd_lane *lane, const struct packet *packet)
{
	int pips = TAKE_AND_SET(lane->slow->pips, 0);
	if (packet->type != PACKET_TNT && packet->type != PACKET_TIP && packet->type != PACKET_FUP)
		return lane_give_up(lane);
	return lane_count_cr3_writes(lane, packet->type == PACKET_FUP ? packet->value : NOWHERE) >= pips ||
	       lane_give_up(lane);
}

static void finish(struct simd_lane *lane)
{
	struct slow_state *slow = lane->slow;
	const struct segment *segment = &slow->builder.out->segment;
	if (*lane->top == NO_NODE || lane->below_peak == TOO_FAR_BELOW) {
		lane_give_up(lane);
		return;
	}
	struct packet end = { .type = segment->has_end_ip ? PACKET_FUP : PACKET_PAD, .value = segment->end_ip };
	if (slow->pips && !bind_pips(lane, &end))
		return;
	if (lane_is_tracing(lane) && segment->has_end_ip && !lane_run_to_address(lane, segment->end_ip))
		return;
	lane_flush_log(lane);
	lane_count_steps(lane);
	builder_end(&slow->builder, lane_is_tracing(lane));
	slow->status = LANE_DONE;
}

static bool use_packet(struct simd_lane *lane, const struct packet *packet, bool was_next)
{
	struct slow_state *slow = lane->slow;
	if (slow->pips && packet->type != PACKET_PIP && packet->type != PACKET_TIP_PGD && !bind_pips(lane, packet))
		return false;
	slow->gaps.in_overflow &= packet->type == PACKET_FUP;
	switch (packet->type) {
	case PACKET_TNT:
	case PACKET_TIP:
		return use_branch_packet(lane, packet, was_next);
	case PACKET_TIP_PGE:
		return enable(lane, packet);
	case PACKET_TIP_PGD:
		return disable(lane, packet);
	case PACKET_FUP:
		return interrupt(lane, packet);
	case PACKET_PTW:
		return use_ptw(lane, packet);
	case PACKET_OVF:
		return lane_use_overflow(lane);
	case PACKET_MODE_EXEC:
		slow->view.address_bits = (uint8_t)packet->value;
		return lane_is_tracing(lane) ? lane_give_up(lane) : lane_set_view(lane);
	case PACKET_PIP:
		slow->pips += lane_is_tracing(lane);
		return TAKE_AND_SET(slow->builder.next_in_guest, packet->extra) == packet->extra ||
		       !lane_is_tracing(lane) || lane_give_up(lane);
	case PACKET_VMCS:
	case PACKET_STOP:
		return !lane_is_tracing(lane) || lane_give_up(lane);
	default:
		return lane_give_up(lane);
	}
}

/* Only packets that are not sieved change the answer. */
static void decide_on_exits(struct simd_lane *lane)
{
	const struct slow_state *slow = lane->slow;
	lane->passes_exits =
		slow->cache->saw_exit && slow->kind != LANE_UNSIEVED && builder_ignores_exits(&slow->builder);
}

/* Uses the next packet, and those after it for as long as tracing is off or a PIP waits to be bound. */
static void use_packets(struct simd_lane *lane)
{
	const uint8_t *start = lane->next;
	struct packet packet;
	enum packet_status status;
	while ((status = lane_read_packet(lane, &packet)) == PACKET_OK) {
		if (!use_packet(lane, &packet, lane->next - packet.size == start))
			return;
		if (lane_is_tracing(lane) && !lane->slow->pips) {
			decide_on_exits(lane);
			lane_run_sieve(lane);
			return;
		}
	}
	if (status == PACKET_END)
		finish(lane);
	else
		lane_give_up(lane);
}

void lane_slow_step(struct simd_lane *lane)
{
	const struct node *node = &lane_graph(lane)->nodes[*lane->top];
	node_id resolved = node->kind == NODE_EXTERNAL ? lane_node_at(lane, node->ip) : *lane->top;
	if (resolved == POPPED_NODE)
		lane_complete_return(lane);
	else if (resolved != *lane->top)
		*lane->top = resolved;
	else if (UNLIKELY(lane->slow->kind == LANE_UNSIEVED) && lane_meet_gaps(lane))
		return;
	else if (lane->bit_count)
		use_bit(lane);
	else
		use_packets(lane);
}

void lane_start(struct simd_lane *lane, enum lane_kind kind)
{
	struct slow_state *slow = lane->slow;
	struct result_builder *builder = &slow->builder;
	const struct segment *segment = &builder->out->segment;
	struct packet_reader reader = { .next = segment->bytes, .end = segment->bytes + segment->size };

	slow->kind = kind;

	/* The kernel's code changes at no packet that this engine stops for. */
	struct psb_header header;
	if (builder->kernel_change != UINT64_MAX || (segment->cpu_records && segment->cpu_records->need_libipt) ||
	    psb_header_read(&reader, &builder->clock, &header) != PACKET_OK || !has_room_for_asid(reader.last_ip)) {
		lane_give_up(lane);
		return;
	}
	builder_header(builder, &header);

	slow->pips = 0;
	slow->gaps = (struct lane_gaps){ 0 };
	slow->marks_time = builder->plan->wants_time && builder->plan->detail == FLOW_CALLS && !builder->time_decides;
	slow->next_mark = slow->next_deferrable = slow->flushed_branch = 0;
	slow->view = (struct code_view){ .space = builder->space, .address_bits = header.address_bits };
	lane_input_start(slow, reader.end);
	slow->uncounted.count = 0;
	slow->steps = plan_is_ordered(builder->plan) ? &builder->out->steps : &slow->uncounted;
	slow->stack[STACK_FLOOR - 1] = NO_NODE;
	*lane = (struct simd_lane){
		.next = reader.next,
		.last_ip = reader.last_ip,
		.tnt = segment->bytes,
		.top = slow->stack + STACK_FLOOR,
		.log = slow->steps->items,
		.slow = slow,
	};
	*lane->top = header.tracing ? lane_node_at(lane, header.ip) : OFF_NODE;
	if (slow->marks_time)
		lane_mark_time(lane);
	decide_on_exits(lane);

	if (!lane_set_view(lane))
		return;
	/*
	 * The header may hold an MTC or CYC, which the inner loop would not stop for. With tracing off a MODE comes
	 * next, which it would stop for at once.
	 */
	if (!lane_is_tracing(lane) ||
	    (!slow->marks_time && builder->tracks_time && builder_clock_time(builder) > builder->time))
		lane_slow_step(lane);
	else
		lane_run_sieve(lane);
}
